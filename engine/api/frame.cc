#include "tessera/frame.h"

#include "engine/api/internals.h"
#include "engine/io/frame/frame_data.h"
#include "engine/io/pipe.h"

namespace tessera {

struct Frame::State {
  std::shared_ptr<const engine::FrameData> data;
};

const std::shared_ptr<const engine::FrameData>& Internals::DataOf(const Frame& frame) {
  return frame.state_->data;
}

StatusOr<Frame> Frame::Hold(ArrowArrayStream* stream) {
  return engine::Guarded([&]() -> absl::StatusOr<Frame> {
    TESSERA_ASSIGN_OR_RETURN(auto data, engine::FrameData::Hold(*stream));
    return Frame(std::make_shared<State>(State{std::move(data)}));
  });
}

StatusOr<Frame> Frame::Spool(ArrowArrayStream* stream, const Job& job) {
  return engine::Guarded([&]() -> absl::StatusOr<Frame> {
    engine::Owned<ArrowArrayStream> own(*stream);
    const pb::Job& fields = Internals::FieldsOf(job);
    TESSERA_ASSIGN_OR_RETURN(
        const std::string directory,
        engine::DirectoryForCopies(fields.machine().spill_dir(), fields.job_dir(), "the stream"));
    TESSERA_ASSIGN_OR_RETURN(auto data, engine::FrameData::Spool(own, directory));
    return Frame(std::make_shared<State>(State{std::move(data)}));
  });
}

int64_t Frame::rows() const { return static_cast<int64_t>(state_->data->rows()); }

}  // namespace tessera
