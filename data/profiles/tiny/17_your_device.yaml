shapes: [[64], [256], [16, 8]]
repeats: 2
