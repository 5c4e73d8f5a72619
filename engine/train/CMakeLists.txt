target_sources(tessera_engine PRIVATE
  batch_dealer.cc
  batch_pipeline.cc
  job_home.cc
  metrics.cc
  planner.cc
  resolve_training.cc
  score.cc
  session.cc
  steering.cc
  summary.cc
  summary_text.cc
  train.cc
  training_loop.cc
  workspace.cc)
