target_sources(tessera_checkpoint PRIVATE
  checkpoint_finder.cc
  export_file.cc
  file_groups.cc
  job_changes.cc
  load_model.cc
  manifest.cc
  model_reader.cc
  resume.cc
  row_transfer.cc
  safetensors.cc
  save_model.cc
  saved_parts.cc
  section_io.cc
  upgrade.cc)
