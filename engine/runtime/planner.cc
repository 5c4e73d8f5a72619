#include "engine/runtime/planner.h"

#include <algorithm>

#include "engine/checkpoint/save_model.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Host memory that is not ours to allocate, from measured runs with a margin.
constexpr uint64_t kProgramBytes = 14 << 20;    // Code, libraries and the heap's small objects.
constexpr uint64_t kGrowthBytes = 3 << 20;      // Code that has not run yet when the plan is made.
constexpr uint64_t kBytesPerRank = 512 << 10;   // The heap of each further one in a process.
constexpr uint64_t kBytesPerSection = 1 << 10;  // Of a manifest, in its several forms.
// Libraries as first loaded, where they cannot be measured, and what they add later.
constexpr uint64_t kCudaHostBytes = 384 << 20;
constexpr uint64_t kCudaHostGrowthBytes = 256 << 20;
constexpr uint64_t kNcclHostBytesPerRank = 256 << 20;
constexpr uint64_t kMpiBytes = 12 << 20;
constexpr uint64_t kMpiGrowthBytes = 8 << 20;
constexpr uint64_t kMpiGrowthBytesPerPeer = 256 << 10;

struct RankNeeds {
  std::vector<MemoryPlan::Item> host;
  std::vector<MemoryPlan::Item> device;
  uint64_t kept_row_bytes = 0;
};

void AllowAll(MemoryPlan& plan, Space space, const std::vector<MemoryPlan::Item>& items) {
  for (const MemoryPlan::Item& item : items) {
    plan.Allow(space, {item.name.c_str(), item.remedy.c_str()}, item.bytes);
  }
}

double Fullness(const MemoryBudget& budget) {
  return static_cast<double>(budget.planned) /
         static_cast<double>(budget.limit > 0 ? budget.limit : UINT64_MAX);
}

void KeepFullest(const MemoryPlan& plan, Space space, MemoryBudget budget, MemoryBudget& fullest) {
  budget.planned = plan.Total(space);
  if (Fullness(budget) <= Fullness(fullest)) return;
  fullest = budget;
  fullest.items = plan.Items(space);
}

// For the process whose ranks start at `first`. Returns the program's own size.
uint64_t AllowForProgram(const Needs& needs, const World& world, int first, MemoryPlan& plan) {
  const std::span limits = std::span(world.limits).subspan(first, world.ranks_per_process());
  const uint64_t ranks = world.ranks();
  const size_t tables = needs.spec->features.tables.size();
  const uint64_t further_rank = kBytesPerRank + needs.settings_bytes;
  uint64_t program =
      kProgramBytes + needs.settings_bytes + needs.held_manifest_bytes + (limits.size() - 1) * further_rank;
  uint64_t resident = 0;
  for (const RankLimits& own : limits) resident = std::max(resident, own.resident_bytes + kGrowthBytes);
  resident += world.unstarted_ranks * further_rank;
  if (needs.device == DeviceKind::kCpu) {
    program = std::max(program, resident);
  } else {
    const bool measured = limits[0].gpu_is_measured;
    const uint64_t loaded = measured ? resident - std::min(resident, program) : kCudaHostBytes;
    const uint64_t nccl = ranks > 1 && !world.has_nccl ? kNcclHostBytesPerRank * limits.size() : 0;
    plan.Allow(Space::kHost,
               {measured ? "CUDA's libraries" : "CUDA's libraries (an estimate)", "use `machine.device=cpu`"},
               loaded + nccl + kCudaHostGrowthBytes);
  }
  plan.Allow(Space::kHost,
             {"the program and its settings",
              program > 2 * kProgramBytes ? "use fewer columns, or join small files" : ""},
             program);
  plan.Allow(Space::kHost, {"object stores"}, needs.store_bytes);
  plan.Allow(Space::kHost, {"saving and loading"},
             kBytesPerSection * ranks * tables *
                 (1 + (needs.has_checkpoints ? MostIncrements(tables, world.ranks()) : 0)));
  plan.Allow(Space::kHost, {"saving and loading"}, needs.saved_manifest_bytes);
  if (limits.size() < ranks) {
    plan.Allow(Space::kHost, {"MPI's buffers (an estimate)"},
               (world.has_mpi ? 0 : kMpiBytes) + kMpiGrowthBytes + kMpiGrowthBytesPerPeer * ranks);
  }
  return program;
}

// Adds up one placement, in its report.
class Survey {
 public:
  Survey(const Needs& needs, const World& world, JobPlan& plan) : needs_(needs), world_(world), plan_(plan) {}

  // Returns the memory that each rank's process has left for it.
  std::vector<uint64_t> Run(std::span<const uint64_t> spare_bytes) {
    PlanReport& report = plan_.report;
    const int per_process = world_.ranks_per_process();
    report.ranks.resize(world_.ranks());
    report.host = report.gpu = {};
    std::vector<uint64_t> left;
    for (int first = 0; first < world_.ranks(); first += per_process) {
      const RankLimits& own = world_.limits[first];
      MemoryPlan process(needs_.device);
      const uint64_t program = AllowForProgram(needs_, world_, first, process);
      for (int rank = first; rank < first + per_process; ++rank) {
        const uint64_t before = world_.shares_a_process ? process.Total(Space::kHost) : 0;
        const RankNeeds& needs = NeedsOf(rank, spare_bytes.empty() ? 0 : spare_bytes[rank]);
        AllowAll(process, Space::kHost, needs.host);
        if (report.kept_rows) report.kept_rows->memory_bytes += needs.kept_row_bytes;
        report.ranks[rank].host_bytes = process.Total(Space::kHost) - before;
        report.ranks[rank].device_bytes = CountGpu(rank, needs);
      }
      const uint64_t total = process.Total(Space::kHost);
      left.insert(left.end(), per_process, (own.host_limit - std::min(own.host_limit, total)) / per_process);
      const uint64_t while_sampling = program + own.sample_bytes + per_process * needs_.finding_bytes;
      process.Allow(Space::kHost,
                    {"the inference sample, beyond all this", "lower input.sample_rows, or join small files"},
                    while_sampling - std::min(while_sampling, total));
      KeepFullest(process, Space::kHost, {own.host_limit, own.host_limit_is_given, first}, report.host);
    }
    return left;
  }

 private:
  uint64_t CountGpu(int rank, const RankNeeds& needs) const {
    if (needs_.device == DeviceKind::kCpu) return 0;
    const RankLimits& own = world_.limits[rank];
    MemoryPlan gpu(needs_.device);
    AllowAll(gpu, Space::kDevice, needs.device);
    const char* context = world_.has_nccl ? "CUDA context and NCCL" : "CUDA context";
    gpu.Allow(Space::kDevice, {own.gpu_is_measured ? context : "CUDA context (an estimate)"},
              own.device_overhead);
    gpu.Allow(Space::kDevice, {"kernels that cuBLAS loads (an estimate)"}, kCublasCodeBytes);
    if (!world_.has_nccl) gpu.Allow(Space::kDevice, {"NCCL (an estimate)"}, NcclBytes(world_.ranks()));
    KeepFullest(gpu, Space::kDevice, {own.device_limit, own.device_limit_is_given, rank}, plan_.report.gpu);
    return gpu.Total(Space::kDevice);
  }

  // Most ranks need what the one before them does.
  const RankNeeds& NeedsOf(int rank, uint64_t spare_bytes) {
    const ModelLayout layout = needs_.LayoutFor({rank, world_.ranks(), plan_.placements}, plan_.tiers[rank]);
    std::vector<uint64_t> signature = layout.tables.capacities;
    for (const CacheShape& cache : layout.tables.caches) {
      signature.insert(signature.end(), {cache.members.size(), cache.device_slots, cache.host_slots});
    }
    for (const TablePlacement& placement : plan_.placements) {
      signature.push_back(
          static_cast<uint64_t>(placement.kind == Placement::kWhole && placement.owner == rank));
    }
    const int threads = world_.limits[rank].threads;
    signature.insert(signature.end(),
                     {spare_bytes, plan_.keeping_bytes[rank], static_cast<uint64_t>(threads)});
    if (signature == std::exchange(last_signature_, signature)) return last_needs_;
    const Workspace workspace(needs_, layout, threads, spare_bytes, plan_.keeping_bytes[rank]);
    plan_.report.parameters = workspace.model.CountParameters();
    return last_needs_ = {workspace.plan.Items(Space::kHost), workspace.plan.Items(Space::kDevice),
                          workspace.block_cache ? workspace.block_cache->memory_bytes() : 0};
  }

  const Needs& needs_;
  const World& world_;
  JobPlan& plan_;
  std::vector<uint64_t> last_signature_;
  RankNeeds last_needs_;
};

std::vector<uint64_t> WholeTableBytes(const Needs& needs) {
  std::vector<uint64_t> bytes;
  for (const TableSpec& table : needs.spec->features.tables) {
    const uint64_t rows =
        std::min(table.rows, needs.most_rows(bytes.size(), {0, 1, static_cast<uint32_t>(table.rows)}));
    bytes.push_back(
        TableBytes(LayoutOf(*needs.spec, table, needs.use, needs.device).pitch, table.rows, rows));
  }
  return bytes;
}

// With the smallest caches, unless the job sizes them.
TierChoice LeastTiers(const RankLimits& own, bool is_needed) {
  if (!(is_needed && own.may_cache) && own.device_cache == 0 && own.host_cache == 0) return {};
  return {true,
          {own.device_cache, own.device_cache > 0},
          own.may_spill ? TierBudget{own.host_cache, own.host_cache > 0} : TierBudget()};
}

// The first placement that fits, with the reader and the caches at their smallest.
JobPlan PlaceToFit(const Needs& needs, const World& world, bool may_add_tiers) {
  std::vector<uint64_t> limits;
  for (const RankLimits& own : world.limits) {
    const uint64_t host_share = own.host_limit / world.ranks_per_process();
    limits.push_back(needs.device == DeviceKind::kCpu ? host_share : own.device_limit);
  }
  const std::vector<uint64_t> bytes = WholeTableBytes(needs);
  const auto worst = [](const PlanReport& report) {
    return std::max(Fullness(report.host), Fullness(report.gpu));
  };
  JobPlan plan;
  for (const auto& [thrift, adds_tiers] : {std::pair{Thrift::kNone, false},
                                           {Thrift::kNoPooling, false},
                                           {Thrift::kOnlySplitTables, false},
                                           {Thrift::kNoPooling, may_add_tiers},
                                           {Thrift::kOnlySplitTables, may_add_tiers}}) {
    JobPlan other{PlaceTables(
        {*needs.spec, needs.wishes, bytes, limits, needs.step_examples, needs.reader.format.has_bag_weights},
        thrift)};
    for (const RankLimits& own : world.limits) other.tiers.push_back(LeastTiers(own, adds_tiers));
    if (other.placements == plan.placements && other.tiers == plan.tiers) continue;
    other.keeping_bytes.resize(world.ranks());
    other.spare_bytes = Survey(needs, world, other).Run({});
    if (plan.tiers.empty() || worst(other.report) < worst(plan.report)) plan = std::move(other);
    if (plan.report.fits()) break;
  }
  return plan;
}

// Limits with which the job is sure to fit. A process's measured size varies from run to run, and other
// limits may place the tables otherwise, so each is tried.
void FindEnough(const Needs& needs, World world, PlanReport& report) {
  constexpr uint64_t kMib = 1 << 20;
  constexpr int kMostTries = 8;
  for (RankLimits& own : world.limits) own.resident_bytes += kMib + own.resident_bytes / 16;
  PlanReport tried = report;
  for (int i = 0; i < kMostTries && !tried.fits(); ++i) {
    if (!tried.host.fits()) report.host.enough = RoundUp(tried.host.planned, kMib);
    if (!tried.gpu.fits()) report.gpu.enough = RoundUp(tried.gpu.planned, kMib);
    for (RankLimits& own : world.limits) {
      own.host_limit = std::max(own.host_limit, report.host.enough);
      own.device_limit = std::max(own.device_limit, report.gpu.enough);
    }
    tried = PlaceToFit(needs, world, true).report;
  }
}

// What a rank's cache may take beyond the least.
uint64_t BytesForCache(const JobPlan& plan, const RankLimits& own, int rank, Space space) {
  // Where the limit is only what was free a moment ago, others need some of it too.
  const auto keep_some = [](uint64_t left, bool limit_is_given) {
    return limit_is_given ? left : left - left / 8;
  };
  if (space == Space::kDevice) {
    if (own.device_limit == 0) return TierBudget::kAll;
    return keep_some(own.device_limit - plan.report.ranks[rank].device_bytes, own.device_limit_is_given);
  }
  constexpr uint64_t kReaderBytesPerThread = 3 << 20;
  const uint64_t left = keep_some(plan.spare_bytes[rank], own.host_limit_is_given);
  return left - std::min(left / 4, kReaderBytesPerThread * own.threads);
}

// Gives the caches of one tier what the limits leave. Each slot also costs bookkeeping, so it backs off until
// the whole fits.
void GrowCaches(const Needs& needs, const World& world, Space space, JobPlan& plan) {
  std::vector<std::pair<TierBudget*, uint64_t>> growing;
  for (int rank = 0; rank < world.ranks(); ++rank) {
    TierBudget& tier = space == Space::kDevice ? plan.tiers[rank].device : plan.tiers[rank].host;
    if (tier.bytes == 0) growing.emplace_back(&tier, BytesForCache(plan, world.limits[rank], rank, space));
  }
  for (bool is_settled = growing.empty(); !is_settled;) {
    for (auto& [tier, bytes] : growing) tier->bytes = std::exchange(bytes, bytes / 16 * 15);
    plan.spare_bytes = Survey(needs, world, plan).Run({});
    is_settled = plan.report.fits();
  }
}

// An estimate of what one full save writes.
uint64_t SavedModelBytes(const Needs& needs, const PlanReport& report) {
  constexpr double kMostPlanes = 3;  // A weight, and two values of state.
  double bytes = kMostPlanes * sizeof(float) * static_cast<double>(report.parameters.dense);
  const std::vector<TableSpec>& tables = needs.spec->features.tables;
  for (size_t t = 0; t < tables.size(); ++t) {
    const uint64_t most = needs.most_rows(t, {0, 1, static_cast<uint32_t>(tables[t].rows)});
    const double rows = std::min(static_cast<double>(std::min(tables[t].rows, most)),
                                 needs.likely_examples * std::max(1.0, tables[t].ids_per_row));
    bytes += rows * static_cast<double>(RecordBytes(RowFloats(*needs.spec, tables[t], needs.use)));
  }
  return static_cast<uint64_t>(bytes);
}

// Kept rows only save time, so they come last, and take at most a quarter of the memory that is free.
void KeepRows(const Needs& needs, const World& world, JobPlan& plan) {
  const std::vector<uint64_t> left = Survey(needs, world, plan).Run(plan.spare_bytes);
  const uint64_t per_process = world.ranks_per_process();
  for (int rank = 0; rank < world.ranks(); ++rank) {
    const RankLimits& own = world.limits[world.shares_a_process ? 0 : rank];
    const uint64_t planned = own.host_limit - left[rank] * per_process;
    const uint64_t free = own.host_available - std::min(own.host_available, planned);
    plan.keeping_bytes[rank] = std::min(left[rank], free / 4 / per_process);
  }
  plan.report.kept_rows = {.bytes = static_cast<uint64_t>(needs.rereading->rows * needs.MeanRowBytes()),
                           .model_bytes = SavedModelBytes(needs, plan.report)};
}

void DescribeTiers(const Needs& needs, int ranks, JobPlan& plan) {
  for (int rank = 0; rank < ranks; ++rank) {
    PlannedRank& held = plan.report.ranks[rank];
    for (const CacheShape& cache :
         needs.LayoutFor({rank, ranks, plan.placements}, plan.tiers[rank]).tables.caches) {
      const bool uses_host = cache.device_slots > 0 && cache.device_slots < cache.most_rows();
      if (!cache.needs_disk && !uses_host) continue;
      held.device_cache_bytes += cache.device_slots * cache.row_bytes();
      held.host_cache_bytes += cache.host_slots * cache.row_bytes();
      if (cache.needs_disk && needs.use == Use::kTraining) {
        held.spill_bytes += SpillLog::MostFileBytes(cache.row_floats, cache.most_rows());
      }
      for (const CacheShape::Member& member : cache.members) {
        LowestTier& lowest = plan.report.tables[member.table].lowest_tier;
        lowest = std::max(lowest, cache.needs_disk ? LowestTier::kDisk : LowestTier::kHost);
      }
    }
  }
}

void DescribeTablesAndTraffic(const Needs& needs, int ranks, JobPlan& plan) {
  PlanReport& report = plan.report;
  const std::vector<uint64_t> bytes = WholeTableBytes(needs);
  const double elsewhere = static_cast<double>(ranks - 1) / ranks;
  const double row_bytes = needs.MeanRowBytes();
  double exchanged = 0;
  double reduced = 0;
  ParameterCounts in_tables;
  for (size_t t = 0; t < bytes.size(); ++t) {
    const TableSpec& table = needs.spec->features.tables[t];
    const bool is_bag = std::cmp_greater_equal(t, needs.spec->features.single_tables);
    const bool has_weights = is_bag && needs.reader.format.has_bag_weights;
    const TableTraffic traffic =
        TrafficOf(table, plan.placements[t].kind, needs.step_examples, ranks, has_weights);
    report.tables.push_back(
        {table, bytes[t], plan.placements[t], static_cast<uint64_t>(traffic.exchanged + traffic.reduced)});
    exchanged += traffic.exchanged;
    reduced += traffic.reduced;
    in_tables.wide += table.wide ? table.rows : 0;
  }
  const uint64_t dense = report.parameters.dense + report.parameters.wide - in_tables.wide;
  report.traffic = {static_cast<uint64_t>(elsewhere * row_bytes * needs.step_examples / ranks),
                    static_cast<uint64_t>(exchanged),
                    static_cast<uint64_t>(reduced + AllReduceBytes(static_cast<double>(dense), ranks))};
}

std::optional<HalfRowsAdvice> TryHalfRows(Needs needs, World world) {
  if (needs.use != Use::kTraining || needs.spec->features.has_half_rows) return std::nullopt;
  for (RankLimits& own : world.limits) own.device_cache = own.host_cache = 0;
  const PlanReport with_floats = PlaceToFit(needs, world, false).report;
  ModelSpec spec = *needs.spec;
  spec.features.has_half_rows = true;
  needs.spec = &spec;
  const PlanReport with_halves = PlaceToFit(needs, world, false).report;
  const auto held = [&](const PlanReport& report) {
    return (needs.device == DeviceKind::kCpu ? report.host : report.gpu).planned;
  };
  const bool saves_much = held(with_halves) < held(with_floats) / 20 * 19;
  if (with_floats.fits() || !(with_halves.fits() || saves_much)) return std::nullopt;
  return HalfRowsAdvice{with_halves.host.planned, with_halves.gpu.planned, with_halves.fits()};
}

}  // namespace

JobPlan PlanJob(const Needs& needs, const World& world) {
  JobPlan plan = PlaceToFit(needs, world, true);
  if (plan.report.fits() && needs.device != DeviceKind::kCpu) GrowCaches(needs, world, Space::kDevice, plan);
  if (plan.report.fits()) GrowCaches(needs, world, Space::kHost, plan);
  if (plan.report.fits() && needs.rereading) KeepRows(needs, world, plan);
  Survey(needs, world, plan).Run(plan.spare_bytes);
  plan.report.device = needs.device;
  plan.report.processes = world.shares_a_process ? 1 : world.ranks();
  plan.report.gpu_bytes = world.limits[plan.report.gpu.rank].gpu_bytes;
  plan.report.beside_bytes = world.limits[plan.report.gpu.rank].beside_bytes;
  plan.report.may_spill = world.limits[0].may_spill;
  DescribeTablesAndTraffic(needs, world.ranks(), plan);
  DescribeTiers(needs, world.ranks(), plan);
  if (!plan.report.fits()) FindEnough(needs, world, plan.report);
  if (!plan.report.fits() || plan.report.lowest_tier() > LowestTier::kDevice) {
    plan.report.half_rows = TryHalfRows(needs, world);
  }
  return plan;
}

std::optional<RankAdvice> FindFewestRanks(const Needs& needs, const World& world) {
  RankLimits smallest = world.limits[0];
  for (const RankLimits& own : world.limits) {
    smallest.host_limit = std::min(smallest.host_limit, own.host_limit);
    smallest.device_limit = std::min(smallest.device_limit, own.device_limit);
  }
  smallest.device_cache = smallest.host_cache = 0;
  int least = 1;
  for (const PlacementWish& wish : needs.wishes) least = std::max(least, wish.owner.value_or(0) + 1);
  const auto advice_for = [&](int ranks) -> std::optional<RankAdvice> {
    for (const bool shares_a_process : {true, false}) {
      // Threads add no host memory.
      if (shares_a_process && ranks > 1 && (needs.device == DeviceKind::kCpu || !world.shares_a_process))
        continue;
      const World other{std::vector(ranks, smallest), shares_a_process, world.has_mpi, world.has_nccl};
      // The program alone may be over the limit, which shows without visiting a table.
      MemoryPlan program(needs.device);
      AllowForProgram(needs, other, 0, program);
      if (program.Total(Space::kHost) > smallest.host_limit) continue;
      if (PlaceToFit(needs, other, false).report.fits()) return RankAdvice{ranks, !shares_a_process};
    }
    return std::nullopt;
  };

  // Overheads grow with the ranks, so among few of them one more is not always better.
  constexpr int kTriedOneByOne = 16;
  int too_few = least - 1;
  std::optional<RankAdvice> advice;
  for (int ranks = least; !advice && ranks <= kMaxRanks; ranks += ranks < kTriedOneByOne ? 1 : ranks) {
    advice = advice_for(ranks);
    if (!advice) too_few = ranks;
  }
  while (advice && advice->ranks > too_few + 1) {
    const int middle = (too_few + advice->ranks) / 2;
    if (const std::optional<RankAdvice> fewer = advice_for(middle)) {
      advice = fewer;
    } else {
      too_few = middle;
    }
  }
  return advice;
}

}  // namespace tessera::engine
