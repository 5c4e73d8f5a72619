// What the stores' clients get wrong when they are left to themselves.
#include <gmock/gmock.h>
#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <filesystem>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "engine/io/store_file_system.h"
#include "tests/cli/cli_fixture.h"
#include "tests/stores/fake_store.h"

namespace tessera::engine::test {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Not;

class StoreClientTest : public CliTest {
 protected:
  void SetUp() override {
    if (Run(Command::Other(
                "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test "
                "-addext subjectAltName=IP:127.0.0.1 -keyout key.pem -out ca.pem"))
            .code != 0) {
      GTEST_SKIP() << "there is no openssl";
    }
    if (store_.Start(scratch_.Write("server.pem", scratch_.Read("ca.pem") + scratch_.Read("key.pem"))))
      store_.Put("rows.csv", MixedTable(50, 1));
  }

  static std::string Read(const std::string& scheme) {
    return "init --label y --train-files " + scheme + "://bucket/rows.csv";
  }
  std::string OverTls() const {
    return absl::StrFormat("AWS_ENDPOINT_URL_S3=https://%1$s STORAGE_EMULATOR_HOST=https://%1$s ",
                           store_.address());
  }

  FakeStore store_;
};

TEST_F(StoreClientTest, OnlyAnAnswerOfAbsenceIsAbsence) {
  store_.Put("in/day=1/a.csv", "a");
  store_.Put("in/day=2/a.csv", "b");
  for (const std::string root : {"s3://bucket/", "gs://bucket/", "hdfs://bucket/"}) {
    const auto files = OpenFileSystem(0);
    store_.Script();
    EXPECT_EQ(files->Stat(root + "none/x").value().kind, FileInfo::Kind::kMissing);
    EXPECT_EQ(files->Stat(root + "rows.csv/x/y").value().kind, FileInfo::Kind::kMissing);
    EXPECT_THAT(files->List(root + "none").value(), IsEmpty());
    EXPECT_THAT(files->List(root + "rows.csv").value(), IsEmpty());
    EXPECT_EQ(files->Remove(root + "none"), absl::OkStatus());
    // Google's library pauses for a second after the others.
    for (const std::string fault : {"403", root[0] == 'g' ? "400" : "503", root[0] == 'g' ? "401" : "cut"}) {
      for (int first = 0; first < 4; ++first) {
        SCOPED_TRACE(absl::StrFormat("%s, %s from request %d", root, fault, first));
        const auto fail = [&] { store_.Script({{"fault", fault}, {"first", first}, {"page", 1}}); };
        fail();
        const absl::StatusOr<FileInfo> info = files->Stat(root + "in");
        EXPECT_TRUE(info.ok() ? info->kind == FileInfo::Kind::kDirectory : absl::IsInternal(info.status()));
        fail();
        const absl::StatusOr<std::vector<std::string>> names = files->List(root + "in");
        if (names.ok()) {
          EXPECT_THAT(*names, ElementsAre("day=1", "day=2"));
        }
        fail();
        EXPECT_FALSE(files->Remove(root + "rows.csv").ok() &&
                     std::filesystem::exists(store_.Path("rows.csv")));
        store_.Put("rows.csv", "x");
      }
    }
  }
}

TEST_F(StoreClientTest, AFaultInAListDropsNoPartition) {
  for (const char* key : {"in/day=1/a.csv", "in/day=2/a.csv"}) store_.Put(key, MixedTable(50, 1));
  for (const auto& [root, script] : std::vector<std::pair<std::string, nlohmann::json>>{
           {"hdfs://bucket/", {{"fault", "503"}, {"match", "day=2$"}}},
           {"gs://bucket/", {{"fault", "404"}, {"match", "pageToken=in"}, {"page", 1}}}}) {
    store_.Script(script);
    ExpectFailure("plan --label y --timeout 1 --train-files '" + root + "in/*/a.csv'", 1,
                  {"cannot list " + root + "in"});
  }
}

TEST_F(StoreClientTest, AFaultOnHdfsIsNotTakenForAMissingCheckpoint) {
  const std::string train =
      "train --device cpu --label y --hidden 4 --holdout 0 --train-files hdfs://bucket/rows.csv "
      "--job-dir hdfs://bucket/job --train-steps ";
  Ok(train + "2");
  store_.Script({{"fault", "503"}, {"match", "stat /job/model"}});
  ExpectFailure(train + "4 --timeout 2", 1, {"cannot look at hdfs://bucket/job/model"});
  EXPECT_THAT(store_.Requests(), Not(Contains(HasSubstr(".bin"))));
}

TEST_F(StoreClientTest, TheObjectsOnGcsAreReadWithoutTheRightToLookAtTheirBucket) {
  store_.Script({{"fault", "403"}, {"match", "/b/bucket\\?"}});
  Ok("init --label y --train-files gs://bucket");
  EXPECT_THAT(store_.Requests(), Contains(HasSubstr("/b/bucket?")));
}

TEST_F(StoreClientTest, AFolderOnGcsIsNotListedWholeToBeLookedAt) {
  for (int i = 0; i < 20; ++i) store_.Put(absl::StrCat("in/", i), "");
  store_.Script({{"page", 1}});
  EXPECT_EQ(OpenFileSystem(0)->Stat("gs://bucket/in").value().kind, FileInfo::Kind::kDirectory);
  EXPECT_LE(store_.Requests().size(), 4);
}

TEST_F(StoreClientTest, AnObjectWithAContentEncodingIsReadWhole) {
  for (const char* name : {"rows.csv", "rows.csv.gz"}) scratch_.Write(name, MixedTable(3000, 1));
  store_.Put("rows.csv", scratch_.Read("rows.csv.gz"));
  const std::string flags = "--label y --hidden 4 --epochs 1 --set input.block_size=4KiB --train-files ";
  const std::string shuffled = TrainAndPredict(flags + "rows.csv", "rows.csv");
  store_.Script({{"metadata", {{"rows.csv", {{"contentEncoding", "gzip"}}}}}});
  EXPECT_TRUE(TrainAndPredict(flags + "gs://bucket/rows.csv", "gs://bucket/rows.csv") == shuffled);
  EXPECT_LT(store_.Requests().size(), 100);

  // This one is sent as it is stored.
  store_.Script(
      {{"metadata", {{"rows.csv", {{"contentEncoding", "gzip"}, {"cacheControl", "no-transform"}}}}}});
  EXPECT_TRUE(Ok("predict --device cpu --model trained --files gs://bucket/rows.csv") == shuffled);
}

TEST_F(StoreClientTest, TheSystemsCertificatesAreTrustedUnlessOthersAreNamed) {
  // As on Red Hat's systems, whose folder has no links by hash.
  scratch_.Write("system.sh", R"(mount -t tmpfs none /etc/ssl && mkdir /etc/ssl/certs &&
    cp ca.pem /etc/ssl/certs/ca-certificates.crt && exec env -u SSL_CERT_FILE -u SSL_CERT_DIR -u AWS_CA_BUNDLE "$@")");
  const std::string system = "unshare --map-root-user --mount sh system.sh ";
  if (Run({"--version", system}).code != 0) GTEST_SKIP() << "no mount namespace can be made here";
  scratch_.Write("none/.keep", "");
  scratch_.Write("own/ca.pem", scratch_.Read("ca.pem"));
  Ok(Command::Other("openssl rehash own"));
  for (const char* scheme : {"s3", "gs"}) {
    Ok({Read(scheme), system + OverTls()});
    Ok({Read(scheme), "env -u SSL_CERT_FILE -u AWS_CA_BUNDLE SSL_CERT_DIR=own " + OverTls()});
    for (const std::string& stranger : {std::string("env "), system + "SSL_CERT_DIR=none "})
      ExpectFailure({Read(scheme) + " --timeout 1", stranger + OverTls()}, 1, {"SSL"});
  }
}

TEST_F(StoreClientTest, ABucketIsAskedInItsOwnRegion) {
  store_.Script({{"region", "eu-west-1"}});
  Ok({Read("s3"), "env AWS_REGION=us-west-2"});
  Ok({Read("s3"), "env -u AWS_REGION -u AWS_DEFAULT_REGION"});
  // Credentials are often good for only a part of a bucket.
  store_.Script({{"fault", "403"}, {"match", "HEAD /bucket/?\\?"}});
  Ok(Read("s3"));
}

TEST_F(StoreClientTest, ProxyVariablesAreHonoured) {
  const std::string proxy = "=http://" + store_.address();
  const std::string tls = " SSL_CERT_FILE=ca.pem AWS_CA_BUNDLE=ca.pem " + OverTls();
  for (const char* scheme : {"s3", "gs"}) {
    for (const auto& [variables, is_used] : std::vector<std::pair<std::string, bool>>{
             {"http_proxy" + proxy + " no_proxy=27.0.0.1,10.0.0.0/8", true},
             {"HTTP_PROXY=" + store_.address(), true},
             {absl::StrCat("https_proxy", proxy, tls), true},
             {absl::StrCat("HTTPS_PROXY", proxy, tls), true},
             {"https_proxy" + proxy, false},
             {"http_proxy" + proxy + " no_proxy='a.test, 127.0.0.1'", false},
             {"ALL_PROXY" + proxy + " NO_PROXY=127.0.0.0/8", false}}) {
      SCOPED_TRACE(scheme + (" " + variables));
      store_.Script();
      Ok({Read(scheme), "env -u no_proxy " + variables});
      const auto is_proxied = [](const std::string& line) { return line.starts_with("proxied"); };
      EXPECT_EQ(std::ranges::count_if(store_.Requests(), is_proxied), is_used ? store_.Requests().size() : 0);
    }
  }
  EXPECT_THAT(Run({Read("s3"), "env -u no_proxy http_proxy=socks5://me:hush@" + store_.address()}).err,
              testing::AllOf(HasSubstr("http_proxy"), Not(HasSubstr("hush"))));
}

TEST_F(StoreClientTest, TheJvmGetsASmallHeapUnlessItsOptionsAskForMore) {
  for (const auto& [variable, options] :
       {std::pair{"", "-Xrs -Xmx268435456 "},
        {"LIBHDFS_OPTS=-Xmn8m", "-Xrs -Xmx268435456 -Xmn8m"},
        {"LIBHDFS_OPTS=-Xmx1g", "-Xrs -Xmx1g"},
        {"LIBHDFS_OPTS='-Xms1g -Xss2m'", "-Xrs -Xmx1073741824 -Xms1g -Xss2m"},
        {"JAVA_TOOL_OPTIONS=-Xmx1g", "-Xrs "},
        {"_JAVA_OPTIONS=-Xms512m", "-Xrs -Xmx536870912 "}}) {
    Ok({Read("hdfs"), absl::StrCat("env -u LIBHDFS_OPTS -u JAVA_TOOL_OPTIONS -u _JAVA_OPTIONS ", variable)});
    EXPECT_EQ(store_.JavaOptions(), options) << variable;
  }
}

TEST_F(StoreClientTest, AJobOnHdfsSavesWhenItIsToldToStop) {
  const pid_t job =
      Start({"train --device cpu --label y --hidden 4 --holdout 0 --train-steps 100000000 "
             "--train-files hdfs://bucket/rows.csv --job-dir hdfs://bucket/job",
             "env LIBHDFS_OPTS=-Xss2m"});
  for (siginfo_t ended{}; ended.si_pid == 0 && !std::filesystem::exists(store_.Path("job/metrics.jsonl"));) {
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
    waitid(P_PID, job, &ended, WEXITED | WNOHANG | WNOWAIT);
  }
  kill(job, SIGTERM);
  EXPECT_EQ(Wait(job).code, 128 + SIGTERM);
  EXPECT_EQ(Json("status hdfs://bucket/job")["status"], "interrupted");
}

}  // namespace
}  // namespace tessera::engine::test
