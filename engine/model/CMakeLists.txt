target_sources(tessera_model PRIVATE
  dense_weights.cc
  graph.cc
  layers.cc
  metrics.cc
  model.cc
  models.cc
  network.cc
  operations.cc
  pass.cc
  seen_ranges.cc
  tiles.cc)
