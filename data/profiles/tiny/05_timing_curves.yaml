map_lengths: [8, 128]
map_widths: [1, 8]
cause_shapes: [[64], [8, 32]]
repeats: 2
