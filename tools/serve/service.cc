#include "tools/serve/service.h"

#include <sys/resource.h>

#include <optional>

#include "engine/base/text.h"
#include "engine/base/watchdog.h"
#include "engine/memory/host.h"
#include "tools/serve/http_server.h"

namespace tessera::engine::serve {
namespace {

// Connections must not take the descriptors that the next model needs.
int FitConnections(int wanted, Reporter& reporter) {
  rlimit files{};
  if (getrlimit(RLIMIT_NOFILE, &files) != 0) return wanted;
  if (const rlimit raised{files.rlim_max, files.rlim_max}; setrlimit(RLIMIT_NOFILE, &raised) == 0)
    files = raised;
  const int most = static_cast<int>(std::min<rlim_t>(wanted, files.rlim_cur / 2));
  if (most < wanted) {
    reporter.Warn({"few_descriptors",
                   absl::StrFormat("the process may open %d files, so it takes %d connections at once; raise "
                                   "ulimit -n, or lower --connections",
                                   files.rlim_cur, most)});
  }
  return most;
}

}  // namespace

absl::Status RunService(ServiceOptions options, Reporter& reporter,
                        absl::FunctionRef<absl::Status(const std::string&)> announce) {
  Limits& limits = options.limits;
  if (limits.threads == 0) limits.threads = AvailableCores();
  limits.connections = FitConnections(limits.connections, reporter);

  std::optional<BearerToken> token;
  if (!options.token_file.empty()) {
    TESSERA_ASSIGN_OR_RETURN(token, BearerToken::Read(options.token_file, reporter));
  }
  TESSERA_ASSIGN_OR_RETURN(const Address address, ResolveHost(options.host));
  if (!address.is_loopback && !token) {
    return BadJob(
        "other machines can reach --host %s, so it needs --token-file: a file with a secret that "
        "callers must send",
        Quote(options.host));
  }
  // Before the model, which may take minutes to load.
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<HttpServer> server,
                           HttpServer::Bind(address, options.port, limits));

  // A slot for each thread that scores, and for the two that reload and count, so that none waits for one.
  const ModelOptions model_options{
      .memory_limit = options.model_memory, .concurrency = 2 * limits.threads + 2, .counts_values = true};
  TESSERA_ASSIGN_OR_RETURN(const std::unique_ptr<ServedModel> model,
                           ServedModel::Open(options.model, model_options, reporter));
  Metrics metrics(limits.threads);
  const Routes routes(*model, metrics, options.name, std::move(token), limits.request_bytes);

  TESSERA_ASSIGN_OR_RETURN(const std::string url, server->Listen());
  TESSERA_RETURN_IF_ERROR(announce(url));
  std::optional<Watchdog> watcher;
  if (options.watches) watcher.emplace([&] { model->ReloadIfChanged(); });
  server->Run(routes, metrics, [&] { return reporter.StopRequested(); });
  return absl::OkStatus();
}

}  // namespace tessera::engine::serve
