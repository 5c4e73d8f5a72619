#include "engine/api/check/findings.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "engine/base/text.h"
#include "tessera/version.h"

namespace tessera::engine {
namespace {

using Json = nlohmann::ordered_json;

std::string Dotted(int version) {
  return absl::StrFormat("%d.%d.%d", version / 10000, version / 100 % 100, version % 100);
}

std::vector<std::pair<std::string, std::string>> VersionsOf(const Findings& findings) {
  const auto of_cuda = [](int version) {
    return absl::StrFormat("%d.%d", version / 1000, version % 1000 / 10);
  };
  std::vector<std::pair<std::string, std::string>> versions = {{"tessera", GetBuildInfo().version}};
  if (findings.gpus.empty()) return versions;
  const GpuFacts& facts = findings.gpus[0].facts;
  versions.insert(versions.end(), {{"driver", of_cuda(facts.driver_version)},
                                   {"runtime", of_cuda(facts.runtime_version)},
                                   {"cublas", Dotted(facts.cublas_version)}});
  if (findings.nccl_version) versions.emplace_back("nccl", Dotted(*findings.nccl_version));
  return versions;
}

std::string DetailOf(const Findings::Result& result) {
  if (!result.deviation.ok()) return std::string(result.deviation.status().message());
  if (result.deviation->size == 0) return "exact";
  return absl::StrFormat("off by %.2g, where %.2g is allowed", result.deviation->size,
                         result.deviation->tolerance);
}

}  // namespace

absl::Status VerdictOf(const Findings& findings) {
  const auto fails = [](const Findings::Result& result) { return !result.ok(); };
  const auto first = std::ranges::find_if(findings.results, fails);
  if (first == findings.results.end()) return absl::OkStatus();
  return RunFailure(
      "%d of %d checks failed, so train with `machine.device=cpu` on this host. The first, %s: %s",
      std::ranges::count_if(findings.results, fails), findings.results.size(), first->name, DetailOf(*first));
}

std::string DescribeFindings(const Findings& findings) {
  std::string text =
      "Versions: " + absl::StrJoin(VersionsOf(findings), ", ", absl::PairFormatter(" ")) + "\n";
  for (int ordinal = 0; const Findings::Gpu& gpu : findings.gpus) {
    absl::StrAppendFormat(&text, "GPU %d: %s, compute capability %d.%d, %s, of which %s are free\n",
                          ordinal++, gpu.facts.name, gpu.facts.compute_capability / 10,
                          gpu.facts.compute_capability % 10, FormatBytes(gpu.memory.total),
                          FormatBytes(gpu.memory.free));
    absl::StrAppendFormat(&text, "  Held%s, by %s: context and kernels %s, cuBLAS %s%s\n",
                          gpu.memory.may_hold_more ? " at least" : "",
                          gpu.memory.is_from_nvml ? "NVML" : "the drop in free memory",
                          FormatBytes(gpu.memory.held), FormatBytes(gpu.cublas_bytes),
                          gpu.nccl_bytes ? ", NCCL " + FormatBytes(*gpu.nccl_bytes) : "");
    const AlgorithmCounts& counts = gpu.facts.algorithms;
    absl::StrAppendFormat(&text,
                          "  cuBLAS's algorithms: %d right, %d wrong and passed over, %d epilogues missing\n",
                          counts.accepted, counts.rejected, counts.unfused);
  }
  for (const Findings::Result& result : findings.results)
    absl::StrAppendFormat(&text, "%-6s  %s: %s\n", result.ok() ? "ok" : "FAILED", result.name,
                          DetailOf(result));
  if (VerdictOf(findings).ok())
    absl::StrAppendFormat(&text, "All %d checks passed, in %.1f s\n", findings.results.size(),
                          findings.seconds);
  return text;
}

std::string ToJson(const Findings& findings) {
  Json json = {{"ok", VerdictOf(findings).ok()},
               {"seconds", findings.seconds},
               {"versions", Json::object()},
               {"gpus", Json::array()},
               {"checks", Json::array()}};
  for (const auto& [name, version] : VersionsOf(findings)) json["versions"][name] = version;
  for (const Findings::Gpu& gpu : findings.gpus) {
    const AlgorithmCounts& counts = gpu.facts.algorithms;
    json["gpus"].push_back(
        {{"name", gpu.facts.name},
         {"compute_capability", gpu.facts.compute_capability},
         {"total_bytes", gpu.memory.total},
         {"free_bytes", gpu.memory.free},
         {"measured_by_nvml", gpu.memory.is_from_nvml},
         {"may_hold_more", gpu.memory.may_hold_more},
         {"context_bytes", gpu.memory.held},
         {"cublas_bytes", gpu.cublas_bytes},
         {"nccl_bytes", gpu.nccl_bytes ? Json(*gpu.nccl_bytes) : Json()},
         {"algorithms",
          {{"accepted", counts.accepted}, {"rejected", counts.rejected}, {"unfused", counts.unfused}}}});
  }
  for (const Findings::Result& result : findings.results) {
    Json& check = json["checks"].emplace_back(
        Json{{"name", result.name}, {"ok", result.ok()}, {"detail", DetailOf(result)}});
    if (result.deviation.ok())
      check.update({{"deviation", result.deviation->size}, {"tolerance", result.deviation->tolerance}});
  }
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace tessera::engine
