target_sources(tessera_train PRIVATE
  data_position.cc
  file_training.cc
  online_job.cc
  online_rank.cc
  prediction_output.cc
  rank_threads.cc
  resolve_training.cc
  schedule.cc
  score.cc
  train.cc
  training_directory.cc)
