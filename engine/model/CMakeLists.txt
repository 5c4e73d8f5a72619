target_sources(tessera_engine PRIVATE
  batch.cc
  deep_part.cc
  dense_weights.cc
  input_layout.cc
  layer_stack.cc
  model.cc
  network.cc
  pass.cc
  seen_ranges.cc)
