target_sources(tessera_tests PRIVATE
  cpu_step_test.cc
  deep_part_test.cc
  graph_test.cc
  metrics_test.cc
  model_checks.cc
  model_rig.cc
  model_test.cc
  precision_test.cc
  reference_logits.cc
  reference_model.cc
  sharded_model_test.cc
  tape.cc
  weighted_bags_test.cc)
