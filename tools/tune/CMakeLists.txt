# It starts processes, so it belongs to the program and stays out of the shared library.
add_library(tessera_tune STATIC
  admission.cc
  child_process.cc
  cloud_ml_search.cc
  config_file.cc
  config_forms.cc
  gaussian_process.cc
  gpu_survey.cc
  memory_pool.cc
  parameter.cc
  proposal.cc
  results.cc
  search.cc
  search_directory.cc
  search_report.cc
  search_status.cc
  trial.cc
  trial_folder.cc
  trial_output.cc
  trial_runner.cc
  vertex_study.cc
  weak_trials.cc)
target_link_libraries(tessera_tune PUBLIC tessera_engine PRIVATE ${YAML_CPP_LIBRARIES})
target_precompile_headers(tessera_tune REUSE_FROM tessera_base)
