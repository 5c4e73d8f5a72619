// Frames and the C API, against the same rows as CSV. tests/python/ covers the types of Arrow's libraries.
#include <cerrno>

#include "absl/strings/str_split.h"
#include "engine/io/frame/arrow_abi.h"
#include "tessera/c_api.h"
#include "tests/api/api_fixture.h"

namespace tessera::engine::test {
namespace {

// CSV as a stream of strings, in batches that are slices of the same buffers. An empty cell is a null.
class TextStream {
 public:
  explicit TextStream(const std::string& csv) {
    const std::vector<std::string> lines = Lines(csv);
    rows_ = std::ssize(lines) - 1;
    for (const absl::string_view name : absl::StrSplit(lines[0], ','))
      columns_.push_back({std::string(name)});
    for (int64_t row = 0; row < rows_; ++row) {
      auto column = columns_.begin();
      for (const absl::string_view cell : absl::StrSplit(lines[row + 1], ',')) {
        column->valid.resize(row / 8 + 1);
        column->valid.back() |= (cell.empty() ? 0 : 1) << row % 8;
        column->offsets.push_back(column->text.append(cell.data(), cell.size()).size());
        ++column;
      }
    }
    for (Column& each : columns_) {
      each.buffers = {each.valid.data(), each.offsets.data(), each.text.data()};
      each.schema = {.format = "u", .name = each.name.c_str()};
      each.array = {.length = rows_, .null_count = -1, .n_buffers = 3, .buffers = each.buffers.data()};
      schemas_.push_back(&each.schema);
      arrays_.push_back(&each.array);
    }
  }

  ArrowArrayStream* Open(int64_t batch, int64_t fails_at = -1) {
    next_ = 0, batch_ = batch, fails_at_ = fails_at;
    stream_ = {GetSchema, GetNext, [](ArrowArrayStream*) { return "the query was lost"; }, Release, this};
    ++unreleased;
    return &stream_;
  }

  int unreleased = 0;

 private:
  struct Column {
    std::string name;
    std::vector<uint8_t> valid;
    std::vector<int32_t> offsets = {0};
    std::string text;
    std::array<const void*, 3> buffers{};
    ArrowSchema schema{};
    ArrowArray array{};
  };

  template <typename Struct>
  static void Release(Struct* owned) {
    --static_cast<TextStream*>(owned->private_data)->unreleased;
    owned->release = nullptr;
  }
  static int GetSchema(ArrowArrayStream* stream, ArrowSchema* out) {
    auto& self = *static_cast<TextStream*>(stream->private_data);
    ++self.unreleased;
    *out = {"+s", "", nullptr, 0, std::ssize(self.columns_), self.schemas_.data(), nullptr, Release, &self};
    return 0;
  }
  static int GetNext(ArrowArrayStream* stream, ArrowArray* out) {
    auto& self = *static_cast<TextStream*>(stream->private_data);
    *out = {};
    if (self.next_ == self.fails_at_) return EIO;
    if (self.next_ == self.rows_) return 0;
    ++self.unreleased;
    *out = {.length = std::min(self.batch_, self.rows_ - self.next_),
            .offset = self.next_,
            .n_children = std::ssize(self.columns_),
            .children = self.arrays_.data(),
            .release = Release,
            .private_data = &self};
    self.next_ += out->length;
    return 0;
  }

  std::vector<Column> columns_;
  std::vector<ArrowSchema*> schemas_;
  std::vector<ArrowArray*> arrays_;
  ArrowArrayStream stream_{};
  int64_t rows_ = 0;
  int64_t next_ = 0;
  int64_t batch_ = 0;
  int64_t fails_at_ = 0;
};

// Frees the error, and returns its code and message.
std::string TextOf(TesseraError* error) {
  if (error == nullptr) return "";
  const std::string text = std::to_string(TesseraErrorCode(error)) + " " + TesseraErrorMessage(error);
  TesseraFreeError(error);
  return text;
}

using FrameTest = ApiTest;

TEST_F(FrameTest, AHeldOrSpooledStreamGivesTheModelOfItsFile) {
  WriteRichJob();
  scratch_.Write("train.csv", RichTable(2500, 1));
  Ok("train job.txtpb --train-files train.csv --epochs 2 --no-shuffle --device cpu --job-dir file");
  TextStream rows(scratch_.Read("train.csv"));
  for (const std::string way : {"held", "spooled"}) {
    Job job = Get(Job::Load(scratch_.Path("job.txtpb")));
    for (const auto& [path, value] : std::map<std::string, std::string>{{"job_dir", scratch_.Path(way)},
                                                                        {"input.train_files", "rows"},
                                                                        {"input.shuffle", "false"},
                                                                        {"training.epochs", "2"},
                                                                        {"machine.device", "cpu"}})
      Succeed(job.Set(path, value));
    const Frame frame = Get(way == "held" ? Frame::Hold(rows.Open(333)) : Frame::Spool(rows.Open(333), job));
    EXPECT_EQ(frame.rows(), 2500);
    EXPECT_EQ(rows.unreleased, way == "held" ? 8 : 0);
    Get(tessera::Train(job, {.frames = {{"rows", frame}}}));
    EXPECT_EQ(Predict(way), Predict("file"));
  }
  EXPECT_EQ(rows.unreleased, 0);
}

TEST_F(FrameTest, AStreamThatFailsIsNamedAndReleased) {
  TextStream rows(RichTable(100, 1));
  ExpectError(Frame::Hold(rows.Open(30, 60)).status(), Status::Code::kFailed, {"the query was lost"});
  ExpectError(Frame::Spool(rows.Open(30, 60)).status(), Status::Code::kFailed, {"the query was lost"});
  EXPECT_EQ(rows.unreleased, 0);
}

TEST_F(FrameTest, TheCApiTrainsStopsResumesAndScoresAStream) {
  scratch_.Write("rows.csv", RichTable(600, 1));
  TextStream rows(scratch_.Read("rows.csv"));
  TesseraFrame* frame = nullptr;
  TesseraJob* job = nullptr;
  ASSERT_EQ(TextOf(TesseraHoldFrame(rows.Open(256), &frame)), "");
  ASSERT_EQ(TextOf(TesseraParseJob("label { column: 'y' }", &job)), "");
  const std::string directory = scratch_.Path("job");
  const std::array<TesseraSetting, 5> settings = {{{"train_files", "rows"},
                                                   {"job_dir", directory.c_str()},
                                                   {"device", "cpu"},
                                                   {"epochs", "3"},
                                                   {"epoch", "1"}}};
  EXPECT_THAT(TextOf(TesseraSetJob(job, settings.data(), 5)),
              testing::MatchesRegex("2 .*'epoch'.*'epochs'.*"));
  ASSERT_EQ(TextOf(TesseraSetJob(job, settings.data(), 4)), "");
  ASSERT_EQ(TextOf(TesseraNameFrame(job, "rows", frame)), "");

  TesseraResult* summary = nullptr;
  const TesseraCallbacks stopping{.should_stop = [](void*) { return 1; }};
  ASSERT_EQ(TextOf(TesseraTrain(job, 0, &stopping, &summary)), "");
  EXPECT_EQ(nlohmann::json::parse(TesseraResultJson(summary))["status"], "interrupted");
  TesseraFreeResult(summary);
  ASSERT_EQ(TextOf(TesseraTrain(job, 0, nullptr, &summary)), "");
  EXPECT_EQ(nlohmann::json::parse(TesseraResultJson(summary))["train_rows"], 1800);

  const tessera::Model expected = Get(tessera::Model::Open(directory));
  std::vector<Prediction> predictions(600);
  Succeed(expected.Score(Table(scratch_.Read("rows.csv")).All(), predictions));
  TesseraModel* model = nullptr;
  ASSERT_EQ(TextOf(TesseraOpenModel(directory.c_str(), "64MiB", &model)), "");
  std::vector<double> values(600);
  int64_t bad_row = 0;
  EXPECT_EQ(TextOf(TesseraScore(model, frame, values.data(), nullptr, &bad_row)), "");
  EXPECT_EQ(bad_row, -1);
  for (size_t i = 0; i < values.size(); ++i) ASSERT_EQ(values[i], predictions[i].value);

  TesseraFreeModel(model);
  TesseraFreeResult(summary);
  TesseraFreeFrame(frame);
  TesseraFreeJob(job);
  EXPECT_EQ(rows.unreleased, 0);
}

}  // namespace
}  // namespace tessera::engine::test
