# Every page ends with the entries whose `found_by` occurs in its prose, tables or legends.
tape:
  means: One sequence of $T$ steps, in which episodes are laid end to end.
  found_by: '\b[Tt]apes?\b'
batch:
  means: $B$ tapes side by side, such as one for each environment. Its shape is written [T, B], with time first.
  found_by: '\[T, B\]|\[\d+, \d+\]'
terminated, truncated:
  means: >-
    An episode is terminated if it reaches a terminal state, so that nothing follows. It is truncated if it is cut short, for
    example by a time limit. The critic's value of the next state then stands in for the rest, which is called
    bootstrapping.
  found_by: '\b([Tt]erminat|[Tt]runcat|[Bb]ootstrap)'
mask:
  means: A flag that is false on rows to skip, such as padding. The result is the same as if those rows were deleted.
  found_by: '\b[Mm]ask'
return:
  means: The discounted sum of an episode's rewards from one step on, $G_t = r_t + \gamma G_{t+1}$.
  found_by: '\b([Tt]he|[Aa]|[Ee]ach|discounted|its) returns?\b|\bReturns\b|discounted_return'
accumulated return:
  means: The discounted sum of an episode's rewards from its start up to one step.
  found_by: 'accumulated[ _]return'
critic:
  means: A learned estimate $V_t$ of the return from a state.
  found_by: '\b[Cc]ritic'
GAE:
  means: >-
    Generalised advantage estimation: how much better a step turned out than the critic expected. It is
    $A_t = \delta_t + \gamma\lambda A_{t+1}$, with the TD error $\delta_t = r_t + \gamma V'_t - V_t$,
    where $V'_t$ is the value of the state that the step leads to.
  found_by: '\bGAE\b|`gae'
λ-return:
  means: >-
    The target of TD(λ), $G^\lambda_t = r_t + \gamma (1 - \lambda) V'_t + \gamma\lambda G^\lambda_{t+1}$. With $\lambda = 1$
    it is the return. In code, λ is called `lam`.
  found_by: 'λ-return|lambda\$-return|lambda_return|TD\((λ|\$.lambda)'
n-step return:
  means: The discounted sum of the next $n$ rewards and of the critic's value after them.
  found_by: '\bn\$?[-_]step'
V-trace, Retrace:
  means: Off-policy targets. They weight each step by a clipped ratio of the target policy's probability to the behaviour policy's.
  found_by: 'V-trace|vtrace|[Rr]etrace'
PPO:
  means: Proximal policy optimisation, which trains a policy on batches of its own steps, weighted by GAE.
  found_by: '\bPPO\b'
scan:
  means: >-
    A generalisation of the cumulative sum, in which another operator takes the place of addition. Here it solves
    $y_t = b_t + a_t y_{t+1}$ for all $t$. The library has several *methods*, which run the same scan in different orders.
  found_by: '\b[Ss]cans?\b|\bmethods?\b'
cut:
  means: A flag that stops the recurrence at a row, so that the row takes nothing from its neighbour. An episode's last step is cut.
  found_by: '\b([Aa]|[Tt]he|its|every|is) cut\b|\bcuts\b|`cut`'
'`serial`':
  means: The method that is a compiled loop, one row after another.
  found_by: '`serial`'
'`associative`':
  means: The method that combines rows in a tree, about $2 \log_2 T$ levels deep, by JAX's `associative_scan`.
  found_by: '`associative`'
'`chunked`':
  means: The method that runs many short blocks of rows side by side, and then joins them.
  found_by: '`chunked`'
'`native`':
  means: The method that is returnscan's own kernel, in C++ on a CPU. It builds the steps and scans them in one pass over memory.
  found_by: '`native`'
'`auto`':
  means: The default, which picks a method for the device. On a CPU that has the kernel, it is `native`.
  found_by: '`auto`'
'`returnscan`':
  means: In a figure that compares libraries, this is our default method, `auto`.
  found_by: '`returnscan`'
'`lax.scan`':
  means: JAX's compiled loop, in which most JAX code computes its returns.
  found_by: 'lax\.scan'
elementwise pass:
  means: >-
    A compiled function that only adds up the same input arrays. Its time shows roughly what it costs to move that
    much data, although other code can beat it.
  found_by: '[Ee]lementwise'
rlax:
  means: DeepMind's JAX library of reinforcement-learning functions, whose returns are `lax.scan` loops.
  found_by: '\brlax\b'
XLA:
  means: The compiler behind JAX's `jit`.
  found_by: '\bXLA\b'
error:
  means: The largest difference from the right answer, divided by the largest magnitude in that answer, unless the page says otherwise.
  found_by: '(largest|worst|float32|relative|an|its|whose) errors?\b|of the largest value'
spread:
  means: The range that holds the middle 80% of the measured times. If there are ten or fewer, it holds all of them.
  found_by: '\bspreads\b|(the|its) \*?spread\b'
