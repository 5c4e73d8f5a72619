target_sources(tessera_engine PRIVATE
  printable.cc
  text.cc)
