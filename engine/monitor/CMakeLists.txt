target_sources(tessera_engine PRIVATE
  heartbeat.cc
  job_directory.cc
  job_status.cc
  metrics_log.cc
  output_guard.cc
  report.cc
  svg_chart.cc)
