target_sources(tessera_engine PRIVATE
  advice.cc
  columns.cc
  deep_settings.cc
  feature_schema.cc
  idle_settings.cc
  infer.cc
  infer_features.cc
  infer_label.cc
  input_files.cc
  job_fields.cc
  resolve.cc
  same_job.cc
  settings.cc
  shared_tables.cc
  training_defaults.cc
  validate.cc
  warm_start.cc)
