// Files that are larger than an object can be, on a server whose uploads have one part.
#include <gmock/gmock.h>

#include <filesystem>
#include <string>

#include "absl/strings/str_format.h"
#include "engine/io/store_file_system.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/fake_store.h"

namespace tessera::engine::test {
namespace {

constexpr size_t kPart = 10 << 20;

class LargeFileTest : public CliTest {
 protected:
  void SetUp() override {
    if (store_.Start()) store_.Script({{"parts", 1}});
  }

  static Command InPieces(const std::string& arguments) { return {arguments, "env TESSERA_S3_MAX_PARTS=1"}; }
  std::string Object(const std::string& key) const {
    return ReadWholeFile(LocalFileSystem(), store_.Path(key)).value();
  }
  bool Has(const std::string& key) const { return std::filesystem::exists(store_.Path(key)); }

  FakeStore store_;
};

// Otherwise the largest object is another than LargestFile says.
TEST_F(LargeFileTest, ArrowsPartsHaveOneSizeHoweverMuchIsWrittenAtOnce) {
  EXPECT_EQ(LargestFile("s3a://bucket/a").value(), 10'000 * kPart);
  store_.Script({{"parts", 2}});
  const auto files = OpenFileSystem(1);
  EXPECT_EQ(WriteWholeFile(*files, "s3://bucket/a", std::string(2 * kPart, 'x')), absl::OkStatus());
  EXPECT_FALSE(WriteWholeFile(*files, "s3://bucket/a", std::string(2 * kPart + 1, 'x')).ok());
}

TEST_F(LargeFileTest, ACheckpointAndAnExportGoOnInFurtherObjects) {
  scratch_.Write("rows.csv", MixedTable(20, 1));
  const std::string train =
      "train --device cpu --label y --hidden 1700,1700 --holdout 0 --train-files rows.csv "
      "--job-dir s3://bucket/job --train-steps ";
  const std::string predict = "predict --device cpu --files rows.csv --model ";
  Ok(InPieces(train + "1"));
  EXPECT_EQ(Json(InPieces(train + "2"))["resumed_from"], 1);
  const std::string expected = Ok(predict + "s3://bucket/job");

  Ok(InPieces("export --model s3://bucket/job --out s3://bucket/served"));
  Ok("export --model s3://bucket/job --out whole");
  EXPECT_TRUE(Object("served/model.safetensors") + Object("served/model.safetensors.piece-1") ==
              scratch_.Read("whole/model.safetensors"));
  for (const std::string& model : {std::string("s3://bucket/served"), store_.Path("served")})
    EXPECT_EQ(Ok(predict + model), expected);

  for (const char* key : {"job/model-000002.rank0.2.bin", "served/model.safetensors.piece-1"})
    ASSERT_TRUE(std::filesystem::remove(store_.Path(key)));
  for (const char* model : {"s3://bucket/job", "s3://bucket/served"})
    ExpectFailure(predict + model, 3, {"cut short"});

  EXPECT_TRUE(Has("job/model-000002.rank0.1.bin"));
  Ok(train + "1 --restart --hidden 2");
  EXPECT_FALSE(Has("job/model-000002.rank0.1.bin"));
}

TEST_F(LargeFileTest, PredictionsInPiecesAreWholeOrAbsentAndNeverPassForOneFile) {
  std::string rows = "y,x,note\n";
  for (int i = 0; i < 2200; ++i)
    absl::StrAppendFormat(&rows, "%d,%d,%s\n", i % 2, i, std::string(10'000, 'n'));
  scratch_.Write("rows.csv", rows);
  scratch_.Write("bad.csv", rows + "1,1x,n\n");
  scratch_.Write("train.csv", "y,x\n0,1.5\n1,2.5\n");
  Ok("train --device cpu --label y --hidden 2 --holdout 0 --train-files train.csv --job-dir job");
  const std::string predict = "predict --device cpu --model job --keep note --eval-batch-size 16 --files ";

  ExpectFailure(InPieces(predict + "bad.csv --out s3://bucket/out.csv"), 3, {"'1x'"});
  EXPECT_THAT(store_.Requests(), testing::Contains(testing::HasSubstr("PUT /bucket/out.csv?")));
  EXPECT_TRUE(std::filesystem::is_empty(store_.Path("")));

  ExpectFailure(InPieces(predict + "rows.csv --out s3://bucket/out.csv"), 1,
                {"goes on in s3://bucket/out.csv.piece-1, s3://bucket/out.csv.piece-2. Join"});
  EXPECT_TRUE(Object("out.csv") + Object("out.csv.piece-1") + Object("out.csv.piece-2") ==
              Ok(predict + "rows.csv"));
}

TEST_F(LargeFileTest, AWrongNumberOfPartsIsToldBeforeAnyWork) {
  ExpectFailure({"status s3://bucket/job", "env TESSERA_S3_MAX_PARTS=many"}, 1, {"TESSERA_S3_MAX_PARTS"});
}

}  // namespace
}  // namespace tessera::engine::test
