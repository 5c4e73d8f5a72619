target_sources(tessera_api PRIVATE
  c_api.cc
  cluster.cc
  device.cc
  frame.cc
  internals.cc
  job.cc
  model.cc
  run.cc
  trainer.cc
  version.cc
  check/collective_check.cc
  check/findings.cc
  check/job_checks.cc
  check/layer_check.cc)
