// Jobs over files through the API, and the snippets of the docs.
#include <array>
#include <csignal>
#include <map>

#include "library_snippets.inc"
#include "tests/api/api_fixture.h"

namespace tessera::engine::test {
namespace {

using Code = Status::Code;
using RunTest = ApiTest;

TEST(JobTest, FieldsAreCheckedAsTheyAreSetAndCopiesAreIndependent) {
  Job job = Get(Job::Parse(R"({"training": {"epochs": 2}})"));
  const Job copy = job;
  Succeed(job.Set("model.hidden", "8,4"));
  ExpectError(job.Set("training.epocs", "3"), Code::kBadJob, {"did you mean 'epochs'"});
  ExpectError(job.Set("model.hidden", "16,x"), Code::kBadJob, {"model.hidden", "'x'"});
  EXPECT_EQ(Get(Job::Parse(job.ToText())).ToText(),
            "model {\n  hidden: [8, 4]\n}\ntraining {\n  epochs: 2\n}\n");
  EXPECT_EQ(copy.ToText(), "training {\n  epochs: 2\n}\n");
  ExpectError(Job::Parse("training {").status(), Code::kBadJob, {"line 1"});
}

TEST_F(RunTest, MessagesNameFieldsWhereTheCommandLineNamesFlags) {
  scratch_.Write("train.csv", RichTable(400, 1));
  Job job =
      Get(Job::Parse(R"(label { column: "y" } model { type: DEEP cross_layers: 2 } machine { device: CPU }
      training { epochs: 3 train_batch_size: 20 optimizer { type: SGD learning_rate: 1e15 } })"));
  EXPECT_THAT(tessera::PlanJob(job).status().fields(), testing::ElementsAre("input.train_files"));
  Succeed(job.Set("input.train_files", scratch_.Path("train.csv")));
  Succeed(job.Set("job_dir", scratch_.Path("job")));

  std::map<std::string, std::vector<std::string>> fields_by_code;
  const auto keep = [&](const Notice& notice) {
    EXPECT_THAT(notice, testing::Not(testing::HasSubstr("--")));
    fields_by_code[notice.code] = notice.fields;
  };
  const Status diverged = tessera::Train(job, {.on_note = keep, .on_warning = keep}).status();
  EXPECT_EQ(diverged.code(), Code::kFailed);
  EXPECT_EQ(diverged.reason(), Status::Reason::kDiverged);
  EXPECT_THAT(diverged.fields(), testing::ElementsAre("training.optimizer.learning_rate"));
  EXPECT_THAT(fields_by_code["idle_setting"], testing::ElementsAre("model.cross_layers"));
  EXPECT_TRUE(fields_by_code.contains("device"));
  EXPECT_THAT(scratch_.Read("job/summary.json"), testing::HasSubstr("`training.optimizer.learning_rate`"));

  scratch_.Write("job.txtpb", job.ToText());
  ExpectFailure("train job.txtpb --restart --ranks 2", 1, {"diverged", "--learning-rate"});
  EXPECT_THAT(scratch_.Read("job/summary.json"), testing::AllOf(testing::HasSubstr("--learning-rate"),
                                                                testing::HasSubstr(R"("diverged": true)")));

  Succeed(job.Set("machine.host_memory", "16MiB"));
  Succeed(job.Set("model.hidden", "4000,4000"));
  const Plan plan = Get(tessera::PlanJob(job));
  EXPECT_THAT(plan.fits.fields(), testing::IsSupersetOf({"machine.host_memory", "model.hidden"}));
  EXPECT_THAT(plan.text + plan.fits.message(), testing::Not(testing::HasSubstr("--")));
}

TEST_F(RunTest, AStoppedJobResumesAndTheLibraryIsSilent) {
  TrainRichModel("unbroken");
  Job job = Get(Job::Load(scratch_.Path("job.txtpb")));
  Succeed(job.Set("input.train_files", scratch_.Path("train.csv")));
  Succeed(job.Set("job_dir", scratch_.Path("job")));
  Succeed(job.Set("machine.device", "cpu"));
  Succeed(job.Set("training.holdout", "0"));
  const auto handlers = [] {
    std::vector<void (*)(int)> all;
    for (int number = 1; number < 32; ++number) {
      struct sigaction action{};
      sigaction(number, nullptr, &action);
      all.push_back(action.sa_handler);
    }
    return all;
  };
  const auto handlers_before = handlers();
  testing::internal::CaptureStdout();
  testing::internal::CaptureStderr();

  const StatusOr<Plan> plan = tessera::PlanJob(job);
  std::atomic<int> asked = 0;
  const StatusOr<tessera::Summary> stopped =
      tessera::Train(job, {.should_stop = [&] { return ++asked > 5; }});
  Progress last;
  std::string notes;
  const StatusOr<tessera::Summary> resumed =
      tessera::Train(job, {.on_progress = [&](const Progress& progress) { last = progress; },
                           .on_note = [&](const std::string& note) { notes += note; }});
  std::string predictions;
  const Scoring scoring{
      scratch_.Path("job"), {scratch_.Path("test.csv")}, Get(Job::Parse("machine { device: CPU }"))};
  const Status predicted = tessera::Predict(
      scoring, {.write = [&](std::string_view text) { return predictions += text, Status(); }});
  const Status refused =
      tessera::Predict(scoring, {.write = [](std::string_view) { return Status(Code::kFailed, "full"); }});
  const Status cancelled = tessera::Evaluate(scoring, {.should_stop = [] { return true; }}).status();

  EXPECT_EQ(testing::internal::GetCapturedStdout() + testing::internal::GetCapturedStderr(), "");
  EXPECT_EQ(handlers(), handlers_before);
  EXPECT_EQ(Get(plan).host_bytes, nlohmann::json::parse(Get(resumed).json)["memory"]["host"]["planned"]);
  EXPECT_FALSE(Get(stopped).finished);
  EXPECT_LT(stopped->steps, 30);
  EXPECT_TRUE(resumed->finished && last.is_last);
  EXPECT_EQ(last.rows, 1500);
  EXPECT_THAT(notes, testing::HasSubstr("Resuming from"));
  Succeed(predicted);
  EXPECT_EQ(predictions, Predict("unbroken"));
  ExpectError(refused, Code::kFailed, {"full"});
  EXPECT_EQ(cancelled.code(), Code::kCancelled);
}

TEST_F(RunTest, TheSnippetsOfTheDocsWork) {
  Succeed(TrainOnFiles(scratch_.Write("train.csv", MixedTable(1000, 1)), scratch_.Path("job"), false));
  scratch_.Write("test.csv", "x,color,tags,w\n112.5,red,t1|t7,\n");
  EXPECT_NEAR(Get(Serve(scratch_.Path("job"))), Predictions(Predict("job"))[0], 1e-7);

  Job job;
  Succeed(job.Set("job_dir", scratch_.Path("online")));
  const Table table("label,x\n1,2\n0,1\n1,3\n");
  Succeed(LearnFrom(job, {table.All(), table.All()}));
  EXPECT_EQ(Json("status online")["step"], 2);
}

TEST_F(RunTest, TheOnlineExampleLearnsAndResumes) {
  const Command command = Command::Other(Program("online_training") + " job");
  EXPECT_THAT(Ok(command), testing::ContainsRegex("item 3 with 0.[6-9]., and item 15 with 0.[0-2]"));
  EXPECT_THAT(Ok(command), testing::HasSubstr("200000 rows"));
}

}  // namespace
}  // namespace tessera::engine::test
