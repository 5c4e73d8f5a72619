// A model's tables, stage by stage and as a whole, and its whole step. Items are examples.
#include <numeric>

#include "benchmarks/kernels/random_batches.h"

namespace tessera::engine::bench {
namespace {

// kAll overlaps the others as training does. Each of those alone includes a wait for the device.
enum class Stage : uint8_t { kDeduplicate, kLookUp, kUpdate, kAll };

// Each id, each distinct row, and the pooled values or their gradients.
double LeastBytes(const ModelShape& shape, const RandomBatches& batches, Stage stage) {
  const double ids = shape.ids() * double{sizeof(uint64_t)};
  const double weights = (shape.dim + static_cast<int>(shape.wide)) * double{sizeof(float)};
  const double pooled = weights * shape.examples * shape.tables;
  const double row =
      RowFloats(batches.spec(), batches.spec().features.tables[0], Use::kTraining) * double{sizeof(float)};
  const std::array bytes = {2 * ids, ids + batches.distinct_rows() * weights + pooled,
                            ids + 2 * batches.distinct_rows() * row + pooled};
  return stage == Stage::kAll ? std::accumulate(bytes.begin(), bytes.end(), 0.0)
                              : bytes.at(static_cast<size_t>(stage));
}

double Flops(const ModelShape& shape) {
  double products = 0;
  int inputs = shape.tables * shape.dim + shape.numbers;
  for (const int outputs : shape.hidden) products += std::exchange(inputs, outputs) * outputs;
  return 6 * (products + inputs) * shape.examples;
}

void RunTables(benchmark::State& state, const Device& device, const ModelShape& shape, Stage stage) {
  const Worker& worker = device.worker;
  RandomBatches batches(worker, shape);
  EmbeddingTables tables(batches.plan(), batches.spec(), batches.layout().tables);
  const std::unique_ptr<Lookup> lookup = PlanLocalLookup(batches.plan(), tables, batches.layout().batches);
  const int width = shape.tables * shape.dim;
  std::array<std::span<float>, 4> buffers;
  const std::array widths = {width, shape.wide ? shape.tables : 0, width, kColumnMultiple};
  for (size_t i = 0; i < buffers.size(); ++i) {
    batches.plan().OnDevice({"values"}, int64_t{shape.examples} * widths[i], buffers[i]);
  }
  batches.Allocate();
  Must(lookup->Start(worker.backend));
  Must(tables.Start(worker.backend, ""));
  const auto matrix = [&](size_t i) {
    FillAtRandom(worker.backend, buffers[i]);
    return Matrix<float>{buffers[i].data(), shape.examples, widths[i], widths[i]};
  };
  const PoolOperands pooled{.input = matrix(0),
                            .wide_terms = {matrix(1).data, widths[1], shape.examples, shape.examples}};
  const RowGradients gradients{.input = matrix(2), .logit = matrix(3)};
  const TrainingStep step{100, shape.examples};
  const RowRules rules{batches.spec().embedding_optimizer.For(step), batches.spec().wide_optimizer.For(step)};

  const std::array<std::function<void(Batch&)>, 3> stages = {
      [&](Batch& batch) { Must(lookup->Prepare(worker, batch, Use::kTraining)); },
      [&](Batch& batch) { Must(lookup->Pool(worker, batch, pooled)); },
      [&](Batch& batch) { Must(lookup->Update(worker, batch, rules, gradients)); }};
  const auto pool_and_update = [&](Batch& batch) {
    stages[1](batch);
    stages[2](batch);
  };
  const auto overlapped = [&] {
    return batches.SecondsPerStep(tables, device.steady_seconds, stages[0], pool_and_update);
  };
  const auto alone = [&] {
    Batch& batch = batches.Next();
    std::array<double, 3> seconds{};
    for (size_t i = 0; i < stages.size(); ++i)
      seconds[i] = SecondsEach(worker.backend, 1, [&] { stages[i](batch); });
    return seconds.at(static_cast<size_t>(stage));
  };
  batches.WarmUp(stages[0], pool_and_update);
  const TierCounts before = tables.CountTiers();
  Measure(state, device,
          {.items = static_cast<double>(shape.examples), .bytes = LeastBytes(shape, batches, stage)},
          [&] { return stage == Stage::kAll ? overlapped() : alone(); });
  state.counters["distinct"] = batches.distinct_rows();
  if (const TierCounts after = tables.CountTiers(); after.device_slots > 0) {
    state.counters["hit%"] =
        100 * TierCounts::Share(after.device_hits - before.device_hits, after.lookups - before.lookups);
    state.counters["cached%"] = 100 * TierCounts::Share(after.device_slots, after.rows_created);
  }
}

void RunSteps(benchmark::State& state, const Device& device, const ModelShape& shape) {
  const Worker& worker = device.worker;
  RandomBatches batches(worker, shape);
  Model model(batches.plan(), batches.spec(), batches.layout());
  batches.Allocate();
  Must(model.Start(worker, ""));
  int64_t steps = 0;
  const auto prepare = [&](Batch& batch) { Must(model.Prepare(worker, batch, Use::kTraining)); };
  const auto step = [&](Batch& batch) {
    Must(model.Train(worker, batch, {++steps, shape.examples}));
    batch.DownloadResults(worker.backend);
  };
  batches.WarmUp(prepare, step);
  Measure(state, device,
          {static_cast<double>(shape.examples), LeastBytes(shape, batches, Stage::kAll), Flops(shape)},
          [&] { return batches.SecondsPerStep(model.tables(), device.steady_seconds, prepare, step); });
}

std::vector<ModelShape> ShapesFor(const Device& device) {
  // Those of benchmarks/jobs/, but with ids from the whole of every table.
  std::vector<ModelShape> shapes = {
      {"criteo", 26, 1000000, 16, 4096, Rule::kAdagrad, true, 13, 1, {400, 400, 400}},
      {"criteo-small", 26, 1000000, 16, 4096, Rule::kAdagrad, true, 13, 1, {64, 32}},
      {"clicks1400", 400, 10000, 8, 100, Rule::kAdagrad, true, 1000, 1, {200, 198}},
      {"onehot4000", 40, 100, 8, 512, Rule::kAdagrad, true, 0, 1, {128, 64}},
      {"multihot", 16, 1000000, 32, 2048, Rule::kRowwiseAdagrad, true, 0, 20, {64}}};
  if (device.is_cpu()) return shapes;
  shapes.push_back(
      {"wide-and-deep", 26, 1000000, 16, 131072, Rule::kAdagrad, true, 13, 1, std::vector(5, 1024)});
  // The cases for which NVIDIA's DynamicEmb benchmark gives FBGEMM's times. They have no layers.
  for (const auto& [name, rule] : {std::pair{"fbgemm-sgd", Rule::kSgd}, {"fbgemm-adam", Rule::kAdam}}) {
    shapes.push_back({name, 10, 1680000, 128, 104857, rule, false});
    shapes.push_back({std::string(name) + "-cached", 10, 25600000, 128, 104857, rule, false, 0, 1, {}, 0.8});
  }
  return shapes;
}

ModelShape ToyOf(ModelShape shape) {
  shape.tables = 2;
  shape.rows = shape.cached_share > 0 ? 100000 : std::min<uint64_t>(shape.rows, 20000);
  shape.examples = 32;
  for (int& units : shape.hidden) units = 8;
  return shape;
}

// The shape itself, and where its tables are large enough the same with rows that are always new.
std::vector<ModelShape> WithNewRows(const ModelShape& shape) {
  std::vector<ModelShape> shapes = {shape};
  if (shape.cached_share > 0 ||
      !(shape.name == "criteo" || shape.name == "wide-and-deep" || shape.hidden.empty()))
    return shapes;
  shapes.push_back(shape);
  shapes.back().name += "/new-rows";
  shapes.back().has_new_rows = true;
  return shapes;
}

}  // namespace

void AddModelBenchmarks(Suite& suite, Device& device) {
  // The set-up is slow, and with a fixed number of iterations it runs once.
  const auto add_tables = [&](const std::string& prefix, const ModelShape& shape, Stage stage) {
    const auto run = [=, &device](benchmark::State& state) { RunTables(state, device, shape, stage); };
    suite.Add(prefix + shape.name, device, run)->Iterations(stage == Stage::kAll ? 1 : 32);
  };
  const auto add_step = [&](ModelShape shape, bool is_bf16) {
    shape.is_bf16 = is_bf16;
    const auto run = [=, &device](benchmark::State& state) { RunSteps(state, device, shape); };
    suite.Add("step/" + shape.name + (is_bf16 ? "/bf16" : ""), device, run)->Iterations(1);
  };
  for (const ModelShape& full : ShapesFor(device)) {
    const ModelShape shape = device.has_toy_sizes ? ToyOf(full) : full;
    if (shape.cached_share == 0) {
      add_tables("deduplicate/", shape, Stage::kDeduplicate);
      add_tables("look-up/", shape, Stage::kLookUp);
      add_tables("update/", shape, Stage::kUpdate);
    }
    for (const ModelShape& variant : WithNewRows(shape)) {
      add_tables("tables/", variant, Stage::kAll);
      if (shape.hidden.empty()) continue;
      add_step(variant, false);
      if (!device.is_cpu()) add_step(variant, true);
    }
  }
}

}  // namespace tessera::engine::bench
