// CreateStoreClients: what each store's client is told, and from which variables.
#include <arrow/filesystem/gcsfs.h>
#include <arrow/filesystem/hdfs.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/util/config.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "engine/base/stopwatch.h"
#include "engine/base/text.h"
#include "engine/io/arrow/arrow_store.h"
#include "engine/io/arrow/store_environment.h"

namespace tessera::engine {
namespace {

// The OpenSSL inside Apache's wheel looks only where the system that built it keeps certificates.
std::string CertificateFile() {
  if (!Variable({"SSL_CERT_FILE", "SSL_CERT_DIR"}).empty()) return Variable({"SSL_CERT_FILE"});
  for (const char* path : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/certs/ca-bundle.crt",
                           "/etc/ssl/ca-bundle.pem", "/etc/ssl/cert.pem"}) {
    if (access(path, R_OK) == 0) return path;
  }
  return "";
}

template <typename Options>
void SetEndpoint(const std::string& endpoint, const char* usual_scheme, Options& options) {
  const size_t colon = endpoint.find("://");
  options.scheme = colon == std::string::npos ? usual_scheme : endpoint.substr(0, colon);
  options.endpoint_override = colon == std::string::npos ? endpoint : endpoint.substr(colon + 3);
  if (options.endpoint_override.ends_with('/')) options.endpoint_override.pop_back();
}

#ifdef ARROW_S3
class BackOff final : public arrow::fs::S3RetryStrategy {
 public:
  explicit BackOff(double patience) : patience_(patience) {}

  // The SDK gives no request's start, but makes all attempts at one on one thread.
  bool ShouldRetry(const AWSErrorDetail& error, int64_t retries) override {
    thread_local Stopwatch since_first_fault;
    if (retries == 0) since_first_fault = {};
    return error.should_retry && since_first_fault.seconds() < patience_;
  }
  int64_t CalculateDelayBeforeNextRetry(const AWSErrorDetail& /*error*/, int64_t retries) override {
    return int64_t{50} << std::min<int64_t>(retries, 6);
  }

 private:
  const double patience_;
};

// The SDK ignores the usual variables.
arrow::Status SetProxy(const std::string& bucket, arrow::fs::S3Options& options) {
  const std::string proxy = ProxyFor(options.scheme, options.endpoint_override.empty()
                                                         ? bucket + ".s3." + options.region + ".amazonaws.com"
                                                         : options.endpoint_override);
  options.proxy_options = {};
  if (proxy.empty()) return arrow::Status::OK();
  if (!arrow::fs::S3ProxyOptions::FromUri(proxy).Value(&options.proxy_options).ok() ||
      (options.proxy_options.scheme != "http" && options.proxy_options.scheme != "https")) {
    // Not repeated here, since it may hold a password.
    return arrow::Status::Invalid("the proxy in ", options.scheme,
                                  "_proxy or all_proxy is not like http://HOST:PORT; correct or unset it");
  }
  if (options.proxy_options.port < 0)
    options.proxy_options.port = options.proxy_options.scheme == "http" ? 80 : 443;
  return arrow::Status::OK();
}

arrow::Result<std::shared_ptr<arrow::fs::FileSystem>> CreateS3Client(const std::string& bucket,
                                                                     arrow::fs::S3Options options,
                                                                     double patience,
                                                                     const arrow::io::IOContext& context) {
  ARROW_RETURN_NOT_OK(SetProxy(bucket, options));
  options.retry_strategy = std::make_shared<BackOff>(patience);
  return arrow::fs::S3FileSystem::Make(options, context);
}

// S3 names a bucket's region to anyone who asks another, and Arrow puts that in its message.
std::string RegionNamedBy(const arrow::Status& failure) {
  constexpr std::string_view kLead = "the bucket is located in '";
  const size_t lead = failure.message().find(kLead);
  if (lead == std::string::npos) return "";
  const std::string rest = failure.message().substr(lead + kLead.size());
  return rest.substr(0, rest.find('\''));
}

arrow::Result<StoreClients> CreateS3Clients(const StoreUrl& url, double patience,
                                            const arrow::io::IOContext& context) {
  static const bool kIsOursToEnd = !arrow::fs::IsS3Initialized();
  ARROW_RETURN_NOT_OK(arrow::fs::EnsureS3Initialized());
  // The SDK must end before Arrow's static objects do, and some of those are made with the first client. So
  // this is registered last, to be run first.
  const absl::Cleanup end_at_exit = [] {
    if (kIsOursToEnd) std::atexit([] { ARROW_UNUSED(arrow::fs::EnsureS3Finalized()); });
  };

  using arrow::fs::S3Options;
  const std::string no_sign = Variable({"AWS_NO_SIGN_REQUEST"});
  const std::string key = Variable({"AWS_ACCESS_KEY_ID"});
  S3Options options =
      absl::EqualsIgnoreCase(no_sign, "yes") || absl::EqualsIgnoreCase(no_sign, "true") || no_sign == "1"
          ? S3Options::Anonymous()
      : !key.empty() ? S3Options::FromAccessKey(key, Variable({"AWS_SECRET_ACCESS_KEY"}),
                                                Variable({"AWS_SESSION_TOKEN"}))
                     : S3Options::Defaults();
  options.region = Variable({"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (options.region.empty()) options.region = "us-east-1";
  if (const std::string endpoint = Variable({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"}); !endpoint.empty())
    SetEndpoint(endpoint, "https", options);
  options.tls_ca_file_path = Variable({"AWS_CA_BUNDLE"});
  options.connect_timeout = 5;
  options.request_timeout = 30;       // Without a byte.
  options.background_writes = false;  // They would queue without a bound.
  options.allow_delayed_open = true;  // A small object then takes one request.

  // The variable is only where to ask first: a job's buckets may lie in several regions.
  StoreClients clients;
  ARROW_ASSIGN_OR_RAISE(clients.hasty, CreateS3Client(url.bucket, options, 0, context));
  const arrow::Status answer = clients.hasty->GetFileInfo(url.bucket).status();
  if (const std::string region = RegionNamedBy(answer); !region.empty()) {
    options.region = region;
    ARROW_ASSIGN_OR_RAISE(clients.hasty, CreateS3Client(url.bucket, options, 0, context));
  } else if (absl::IsUnavailable(Translate(answer))) {
    return answer;  // A refusal, though, need not hold for the bucket's objects.
  }
  ARROW_ASSIGN_OR_RAISE(clients.patient, CreateS3Client(url.bucket, options, patience, context));
  return clients;
}
#endif

#ifdef ARROW_GCS
arrow::Result<StoreClients> CreateGcsClients(double patience, const arrow::io::IOContext& context) {
  // Arrow passes no certificates on to Google's library, whose OpenSSL goes by this.
  if (const std::string file = CertificateFile(); !file.empty()) SetVariable("SSL_CERT_FILE", file);
  const std::string emulator = Variable({"STORAGE_EMULATOR_HOST"});
  arrow::fs::GcsOptions options =
      emulator.empty() ? arrow::fs::GcsOptions::Defaults() : arrow::fs::GcsOptions::Anonymous();
  if (!emulator.empty()) SetEndpoint(emulator, "http", options);
  // Its curl reads the other variables for proxies itself.
  if (const std::string proxy = Variable({"http_proxy", "HTTP_PROXY"});
      !proxy.empty() && options.scheme == "http")
    SetVariable("http_proxy", proxy);
  StoreClients clients;
  options.retry_limit_seconds = 1;  // With less, it may not even try.
  ARROW_ASSIGN_OR_RAISE(clients.hasty, arrow::fs::GcsFileSystem::Make(options, context));
  options.retry_limit_seconds = std::max(patience, 1.0);
  ARROW_ASSIGN_OR_RAISE(clients.patient, arrow::fs::GcsFileSystem::Make(options, context));
  return clients;
}
#endif

#ifdef ARROW_HDFS
arrow::Result<StoreClients> CreateHdfsClients(const StoreUrl& url, const arrow::io::IOContext& context) {
  // Without -Xrs the JVM takes over SIGTERM and SIGINT, and ends the process before a job can save.
  // Its heap would grow to a quarter of the machine's memory.
  static const std::string kGiven = Variable({"LIBHDFS_OPTS"});
  const std::string all = kGiven + " " + Variable({"JAVA_TOOL_OPTIONS"}) + " " + Variable({"_JAVA_OPTIONS"});
  uint64_t most = kJavaHeapBytes;  // The JVM refuses less than it is told to start with.
  if (const size_t at = all.rfind("-Xms"); at != std::string::npos)
    most = std::max(most, ParseBytes(all.substr(at + 4, all.find(' ', at) - at - 4)).value_or(0));
  const std::string heap = absl::StrContains(all, "-Xmx") ? "" : absl::StrFormat("-Xmx%d ", most);
  SetVariable("LIBHDFS_OPTS", "-Xrs " + heap + kGiven);
  // Hadoop's "default" is the cluster that its own settings name.
  ARROW_ASSIGN_OR_RAISE(
      arrow::fs::HdfsOptions options,
      arrow::fs::HdfsOptions::FromUri("hdfs://" + (url.bucket.empty() ? "default" : url.bucket)));
  if (url.bucket.empty()) options.ConfigureEndPoint("default", 0);
  options.ConfigureReplication(0);  // The cluster's.
  const auto client = arrow::fs::HadoopFileSystem::Make(options, context);
  if (client.ok()) return StoreClients{*client, *client};
  return client.status().WithMessage(
      client.status().message(), ". HDFS needs Hadoop's libhdfs: set HADOOP_HOME, JAVA_HOME and CLASSPATH");
}
#endif

}  // namespace

arrow::Result<StoreClients> CreateStoreClients(const StoreUrl& url, [[maybe_unused]] double patience,
                                               arrow::MemoryPool& pool) {
  static const arrow::Status kCertificates =
      arrow::fs::Initialize({CertificateFile(), Variable({"SSL_CERT_DIR"})});
  ARROW_RETURN_NOT_OK(kCertificates);
  const arrow::io::IOContext context(&pool);
#ifdef ARROW_S3
  if (url.scheme == "s3") return CreateS3Clients(url, patience, context);
#endif
#ifdef ARROW_GCS
  if (url.scheme == "gs") return CreateGcsClients(patience, context);
#endif
#ifdef ARROW_HDFS
  if (url.scheme == "hdfs") return CreateHdfsClients(url, context);
#endif
  return arrow::Status::NotImplemented("the system's Arrow was built without ", url.scheme, "://");
}

}  // namespace tessera::engine
