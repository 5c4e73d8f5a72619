target_sources(tessera_spec PRIVATE
  field_checks.cc
  field_options.cc
  flag_list.cc
  job_fields.cc
  job_flags.cc
  messages.cc
  settings.cc)
