# A search over the layers of clicks1400, in the form that Cloud ML Engine takes.
trainingInput:
  scaleTier: BASIC_GPU
  hyperparameters:
    hyperparameterMetricTag: auc
    goal: MAXIMIZE
    maxTrials: 12
    maxParallelTrials: 2
    params:
      - {parameterName: num-layers, type: INTEGER, minValue: 1, maxValue: 15}
      - {parameterName: first-layer-size, type: INTEGER, minValue: 50, maxValue: 500}
      - {parameterName: scale-factor, type: DOUBLE, minValue: 0.1, maxValue: 1, scaleType: UNIT_REVERSE_LOG_SCALE}
