// What a graph derives for shapes that no model has.
#include <gtest/gtest.h>

#include "engine/model/operations.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/model/tape.h"

namespace tessera::engine::test {
namespace {

TEST(GraphTest, TwoHeadsAddTheirGradientsInTheLayerThatTheyShare) {
  constexpr int kInputs = 3;
  constexpr int kUnits = 5;
  const ModelSpec spec;
  const LabelSpec clicked;
  const LabelSpec price{.is_class = false};
  Graph graph(spec, Use::kTraining, false);
  Node* input = graph.AddInput({{kInputs}}, graph.activations.Add(Padded(kInputs)));
  const auto linear = [&](Node* below, const char* name, int units) {
    return Layers(graph, below, {{name, units, kNoActivation, std::nullopt}});
  };
  Node* trunk = linear(input, "trunk", kUnits);
  std::array heads = {Head{&clicked, {linear(trunk, "clicked", 1)}},
                      Head{&price, {linear(trunk, "price", 1)}}};
  graph.Finish(heads, nullptr);

  ThreadPool pool(1);
  const std::unique_ptr<Backend> backend = CreateCpuBackend(pool);
  MemoryPlan plan(DeviceKind::kCpu);
  Activations activations;
  graph.dense.Plan(plan);
  graph.activations.Plan(plan, 1, activations);
  ASSERT_TRUE(plan.Allocate(*backend).ok());
  graph.dense.Initialize(1);
  const TrainingStep step;
  const Pass pass{*backend, activations, 1, &step};
  const std::vector<double> values = {0.5, -1.25, 2};
  std::ranges::copy(values, pass[input->data].data);
  graph.Forward(pass);
  const float one = 1;
  for (const Head& head : heads) {
    float prediction = 0;
    float loss = 0;
    LossOperands operands = head.Operands(pass);
    operands.examples = 1;
    operands.labels = operands.weights = &one;
    operands.predictions = &prediction;
    operands.losses = &loss;
    backend->Loss(operands);
  }
  graph.Backward(pass);

  Weights weights;
  Weights gradients;
  for (const Tensor& tensor : graph.dense.tensors()) {
    for (int i = 0; i < tensor.rows * tensor.columns; ++i) {
      const int64_t place = tensor.offset + int64_t{i / tensor.columns} * tensor.pitch() + i % tensor.columns;
      weights[tensor.name].push_back(*graph.dense.DeviceWeights(place));
      gradients[tensor.name].push_back(*graph.dense.DeviceGradients(place));
    }
  }
  Tape tape(weights);
  const Tape::Value shared = tape.Times(tape.Constant(values), "trunk/weights", kUnits);
  const Tape::Value logits =
      tape.Join({tape.Times(shared, "clicked/weights", 1), tape.Times(shared, "price/weights", 1)});
  Weights expected;
  tape.Backward(logits, {1 / (1 + std::exp(-logits->values[0])) - 1, logits->values[1] - 1}, expected);
  ASSERT_EQ(expected.size(), 3U);
  for (const auto& [name, gradient] : expected) {
    for (size_t i = 0; i < gradient.size(); ++i)
      EXPECT_NEAR(gradients.at(name).at(i), gradient[i], 1e-5) << name;
  }
}

}  // namespace
}  // namespace tessera::engine::test
