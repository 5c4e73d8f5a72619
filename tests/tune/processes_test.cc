// Searches and trials that are killed, and trials on other hosts.
#include <gmock/gmock.h>

#include <csignal>

#include "tests/tune/tune_fixture.h"

namespace tessera::engine::test {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

// The signal, and whether trials run on two hosts.
class TuneSignalTest : public TuneTest, public testing::WithParamInterface<std::tuple<int, bool>> {};

TEST_P(TuneSignalTest, ItLeavesNoProcessAndResumes) {
  const auto [signal, is_launched] = GetParam();
  if (is_launched && !RequireLauncher()) return;
  const std::string hosts = is_launched ? Launcher() + " two-hosts none" : "";
  ConfigureGrid("train-steps", is_launched ? "1000000000" : "2, 1000000000");
  const std::string folder = is_launched ? "search/trials/0001" : "search/trials/0002";
  const std::string flags = tune_ + "--threads 1 --hidden 4 --checkpoint-steps 10 --launcher ";
  const pid_t search = Start(flags + '"' + hosts + '"');
  Await([&] { return scratch_.Has(folder + "/model.txtpb"); });
  EXPECT_GE(Processes().size(), is_launched ? 6U : 3U);
  kill(search, signal);
  EXPECT_EQ(Wait(search).code, signal == SIGINT ? 130 : -SIGKILL);
  if (signal == SIGKILL) Await([&] { return Processes().empty(); });
  EXPECT_THAT(Processes(), IsEmpty());
  const nlohmann::json status = Json("status search");
  EXPECT_EQ(status["status"], signal == SIGINT ? "interrupted" : "killed");
  EXPECT_EQ(status["trials"].back()["status"], "interrupted");
  const int saved = Json("status " + folder)["checkpoint_step"];

  // Now the trial ends a step after its checkpoint.
  Wrapper(R"(exec "$@" --train-steps )" + std::to_string(saved + 1));
  const nlohmann::json resumed = Json(flags + '"' + hosts + " sh wrapper.sh\"");
  EXPECT_THAT(Statuses(), testing::Each("finished"));
  EXPECT_EQ(Summary(folder)["resumed_from"], saved);
  EXPECT_EQ(resumed["trials"][0] == status["trials"][0], !is_launched);
}

INSTANTIATE_TEST_SUITE_P(Signals, TuneSignalTest,
                         testing::Combine(testing::Values(SIGINT, SIGKILL), testing::Bool()));

TEST_F(TuneTest, KilledAndCrashedTrialsAreExplained) {
  ConfigureGrid("train-steps", "1000000000, 1000000001, 1");
  const pid_t search = Start({tune_, "prlimit --core=0"});
  const pid_t first = AwaitTrial(1);
  EXPECT_EQ(Json("status search")["trials"][0]["status"], "running");
  ExpectFailure(tune_, 2, {"another job is running"});
  kill(first, SIGKILL);
  kill(AwaitTrial(2), SIGABRT);
  EXPECT_EQ(Wait(search).code, 0);
  EXPECT_THAT(Statuses(), ElementsAre("killed", "crashed", "finished"));
  EXPECT_THAT(Summary()["trials"][0]["explanation"],
              AllOf(HasSubstr("SIGKILL"), HasSubstr("Running out of memory is")));
  EXPECT_THAT(Summary()["trials"][1]["explanation"],
              AllOf(HasSubstr("SIGABRT"), HasSubstr("while training")));
}

TEST_F(TuneTest, WhatALauncherLeavesBehindIsEnded) {
  ConfigureGrid("seed", "1");
  Ok(tune_ + "--epochs 1" + Wrapper("[ $2 = plan ] || setsid sleep 600 &"));
  EXPECT_THAT(Processes(), IsEmpty());
}

TEST_F(TuneTest, TrialsRunOnTwoHosts) {
  if (!RequireLauncher()) return;
  ConfigureGrid("learning-rate", "1e-6, 0.1");
  const nlohmann::json best =
      Json(tune_ + "--epochs 1 --launcher \"" + Launcher() + " two-hosts none\"")["best"];
  EXPECT_EQ(best["trial"], 2);
  EXPECT_THAT(scratch_.Read("search/best/heartbeats/rank1.json"), HasSubstr("beta"));
  EXPECT_NEAR(best["metric"], Json("train search/best.txtpb --job-dir alone")["eval"]["log_loss"], 1e-4);
}

TEST_F(TuneTest, ARankThatDiesOnAnotherHostIsNamed) {
  if (!RequireLauncher()) return;
  ConfigureGrid("seed", "1");
  const std::string dies = R"([ $2$OMPI_COMM_WORLD_RANK != train1 ] || kill -KILL $$)";
  Wrapper(dies);
  ExpectFailure(tune_ + "--epochs 1 --launcher \"" + Launcher() + " two-hosts none sh wrapper.sh\"", 1,
                {"no trial finished"});
  EXPECT_THAT(Statuses(), ElementsAre("killed"));
  EXPECT_THAT(Summary()["trials"][0]["explanation"], testing::ContainsRegex("rank 1 .* on node 192.0.2.2"));
}

TEST_F(TuneTest, ItRefusesToBeLaunchedItself) {
  if (!RequireLauncher()) return;
  ConfigureGrid("seed", "1");
  ExpectFailure({tune_, Launcher() + " one-host -n 2"}, 2, {"as --launcher"});
}

}  // namespace
}  // namespace tessera::engine::test
