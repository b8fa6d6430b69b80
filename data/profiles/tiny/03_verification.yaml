estimators: [gae]
length: 131
tapes: 1
longest_power: 4
