add_library(tessera_engine STATIC
  base/text.cc
  checkpoint/load_model.cc
  checkpoint/manifest.cc
  checkpoint/row_transfer.cc
  checkpoint/save_model.cc
  checkpoint/section_io.cc
  comm/host_communicator.cc
  comm/launcher.cc
  comm/peer_watch.cc
  comm/run_ranks.cc
  comm/thread_link.cc
  data/block_parser.cc
  data/block_source.cc
  data/chunk.cc
  data/column_index.cc
  data/parse_queue.cc
  data/reader_buffers.cc
  data/record_boundary.cc
  data/record_splitter.cc
  data/row_stream.cc
  data/shuffle_window.cc
  data/text_block.cc
  data/text_file.cc
  embedding/embedding_tables.cc
  embedding/key_router.cc
  embedding/local_lookup.cc
  embedding/request_inbox.cc
  embedding/requests.cc
  embedding/sharded_lookup.cc
  features/cell.cc
  features/csv_output.cc
  features/feature_encoder.cc
  features/sampler.cc
  features/statistics.cc
  generate/dice.cc
  generate/generate.cc
  generate/workloads.cc
  io/byte_stream.cc
  io/file_system.cc
  io/local_file_system.cc
  io/metered_file_system.cc
  io/output_file.cc
  job/columns.cc
  job/idle_settings.cc
  job/infer.cc
  job/infer_label.cc
  job/job_fields.cc
  job/resolve.cc
  job/same_job.cc
  job/settings.cc
  job/validate.cc
  model/batch.cc
  model/dense_weights.cc
  model/model.cc
  plan/host.cc
  plan/machine.cc
  plan/memory_plan.cc
  plan/placement.cc
  plan/plan_report.cc
  train/batch_dealer.cc
  train/batch_pipeline.cc
  train/metrics.cc
  train/planner.cc
  train/score.cc
  train/session.cc
  train/summary.cc
  train/train.cc
  train/workspace.cc)
set_source_files_properties(comm/run_ranks.cc PROPERTIES COMPILE_DEFINITIONS TESSERA_VERSION="${PROJECT_VERSION}")
target_include_directories(tessera_engine SYSTEM PUBLIC ${XXHASH_INCLUDE_DIR})
target_link_libraries(tessera_engine
  PUBLIC tessera_kernels tessera_proto
  PRIVATE FastFloat::fast_float nlohmann_json::nlohmann_json ZLIB::ZLIB)

if(TESSERA_HAS_MPI)
  add_library(tessera_mpi MODULE comm/mpi_link.cc)
  target_link_libraries(tessera_mpi PRIVATE MPI::MPI_CXX)
  tessera_plugin(tessera_mpi)
endif()
