target_sources(tessera_api PRIVATE
  cluster.cc
  device.cc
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
