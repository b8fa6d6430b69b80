estimators:
  - linear_scan
  - discounted_return
  - accumulated_return
  - lambda_return
  - gae
  - n_step_return
  - n_step_window
  - vtrace
  - off_policy_return
  - retrace
  - eligibility_trace
length: 1333
tapes: 32
longest_power: 15
