target_sources(tessera_spec PRIVATE
  field_checks.cc
  field_options.cc
  job_fields.cc
  messages.cc
  settings.cc)
