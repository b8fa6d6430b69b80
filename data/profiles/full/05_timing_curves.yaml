repeats: 15
