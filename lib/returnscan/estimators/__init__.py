"""What is computed: each estimator beside its own `a` and `b`. `episodes` holds the boundaries they share."""
