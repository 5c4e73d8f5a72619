target_sources(tessera_serve PRIVATE
  column_counter.cc
  model_server.cc
  opened_model.cc
  scoring_lane.cc
  served_tables.cc
  stored_table.cc)
