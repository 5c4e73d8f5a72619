target_sources(tessera_engine PRIVATE
  bursts.cc
  cell.cc
  copied_rows.cc
  csv_output.cc
  feature_encoder.cc
  integer_codes.cc
  ip_address.cc
  ip_ranges.cc
  number_encoder.cc
  sampler.cc
  short_numbers.cc
  statistics.cc
  vocabulary.cc)
