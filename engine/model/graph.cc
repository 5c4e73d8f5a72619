#include "engine/model/graph.h"

#include <algorithm>
#include <numeric>
#include <ranges>
#include <utility>

namespace tessera::engine {

int Node::width() const {
  return std::transform_reduce(shape.begin(), shape.end(), 0, std::plus(), std::mem_fn(&ValuePart::width));
}

int Node::columns() const {
  return std::transform_reduce(shape.begin(), shape.end(), 0, std::plus(), std::mem_fn(&ValuePart::columns));
}

LossOperands Head::Operands(const Pass& pass) const {
  LossOperands operands{.kind = LossOf(*label), .outputs = label->outputs()};
  for (const Node* term : terms) operands.AddTerm(pass[term->data]);
  if (pair_terms != nullptr) operands.pair_terms = pass[pair_terms->data];
  if (pass.step != nullptr) operands.logit_gradient = pass[logit_gradient];
  return operands;
}

Activation GradientPlan::Take(Node* output, float negative_slope) {
  taken_ = SumTerms(output, negative_slope, false);
  return taken_;
}

Activation GradientPlan::Write(Node* input, bool may_overwrite) {
  if (input == nullptr || input->gradient_owner == nullptr) return {};
  const Node& owner = *input->gradient_owner;
  Activation term = owner.data;
  if (!may_overwrite || !is_first_) {  // Nothing reads the first operation's input after its backward step.
    // Some kernels leave padding as it is, and only in a buffer of the same shape is it sure to be zero.
    const auto found = std::find_if(free_.rbegin(), free_.rend(), [&](int buffer) {
      return buffers_.at(buffer).shape == owner.shape &&
             buffers_.at(buffer).whole.is_bf16 == owner.data.is_bf16;
    });
    term = found == free_.rend() ? activations_.Add(owner.columns(), owner.data.is_bf16)
                                 : buffers_.at(*found).whole;
    std::erase(free_, term.buffer);
    buffers_[term.buffer] = {owner.shape, term};
  }
  Share(input, term);
  return term;
}

GradientPlan::Sum GradientPlan::Accumulate(Node* input) {
  const Activation earlier = Pop(input->gradient_owner);
  Release(earlier);
  return {earlier, Write(input)};
}

void GradientPlan::Share(Node* input, const Activation& term) {
  if (input->gradient_owner == nullptr) return;
  terms_[input->gradient_owner].push_back(term);
  if (buffers_.contains(term.buffer)) ++buffers_.at(term.buffer).references;
}

// The activation's gate, or the move to the value's own buffer, shares a kernel with the last addition.
Activation GradientPlan::SumTerms(Node* value, float negative_slope, bool overwrites) {
  const std::vector<Activation>& terms = terms_.at(value);
  const bool has_gate = negative_slope != kNoActivation;
  bool needs_kernel = has_gate || (overwrites && terms.back().buffer != value->data.buffer);
  for (; needs_kernel || terms.size() > 1; needs_kernel = false) {
    const Activation newer = Pop(value);
    const Activation older = Pop(value);
    const Activation gate = has_gate && terms.empty() ? value->data : Activation();
    Release(older);
    Release(newer);
    AddStep([=, sum = Write(value, overwrites)](const Pass& pass) {
      pass.backend.Interact(Entrywise{.values = pass.Either(newer),
                                      .terms = pass.Either(older),
                                      .gate = pass.Either(gate),
                                      .slope = negative_slope,
                                      .result = pass.Either(sum)});
    });
  }
  return Pop(value);
}

Activation GradientPlan::Pop(Node* value) {
  std::vector<Activation>& terms = terms_[value];
  if (terms.empty()) return {};
  const Activation term = terms.back();
  terms.pop_back();
  return term;
}

void GradientPlan::Release(const Activation& term) {
  if (buffers_.contains(term.buffer) && --buffers_.at(term.buffer).references == 0)
    free_.push_back(term.buffer);
}

Graph::Graph(const ModelSpec& model, Use use, bool multiplies_in_bf16)
    : spec(model),
      dense(model.dense_optimizer, use, multiplies_in_bf16),
      wide(model.wide_optimizer, use, false),
      activations(use),
      use_(use) {}

Node* Graph::AddOutput(ValueShape shape, bool is_bf16) {
  Node* output = AddInput(std::move(shape), {.is_bf16 = is_bf16});
  output->gradient_owner = output;
  return output;
}

void Graph::Add(GraphStep forward, std::function<GraphStep(GradientPlan&)> derive) {
  operations_.push_back({std::move(forward), std::move(derive), dense.padded_count(), wide.padded_count()});
}

void Graph::Finish(std::span<Head> heads, Node* embeddings) {
  for (size_t i = nodes_.size(); i-- > 0;) {  // A concatenation comes after its parts.
    Node& node = nodes_[i];
    if (node.data.buffer >= 0) continue;
    node.data = node.parent == nullptr ? activations.Add(node.columns(), node.data.is_bf16)
                                       : node.parent->data.Columns(node.column, node.columns());
  }
  if (use_ != Use::kTraining) return;
  GradientPlan plan(activations);
  for (Head& head : heads) {
    head.logit_gradient = activations.Add(Padded(head.label->outputs()));
    for (Node* term : head.terms) plan.Share(term, head.logit_gradient);
    if (head.pair_terms != nullptr) plan.Share(head.pair_terms, head.logit_gradient.Columns(0, 1));
  }
  for (size_t i = operations_.size(); i-- > 0;) {
    plan.is_first_ = i == 0;
    plan.AddStep(operations_[i].derive(plan));
    plan.Release(plan.taken_);
    if (i == 0 && plan.terms_.contains(embeddings)) plan.SumTerms(embeddings, kNoActivation, true);
    plan.AreReadyFrom(wide, i == 0 ? 0 : operations_[i - 1].wide_end);
    plan.AreReadyFrom(dense, i == 0 ? 0 : operations_[i - 1].dense_end);
  }
  backward_ = std::move(plan.steps_);
}

void Graph::Forward(const Pass& pass) const {
  for (const Operation& operation : operations_) operation.forward(pass);
}

void Graph::Backward(const Pass& pass) const {
  for (std::span<const BackwardStep> rest = backward_; !rest.empty();) {
    const std::span piece(rest.begin(), std::ranges::find_if(rest, [&](const BackwardStep& step) {
                            return step.weights != nullptr && pass.HasBucketFrom(*step.weights, step.offset);
                          }));
    auto runs = piece | std::views::filter([](const BackwardStep& step) { return step.weights == nullptr; });
    if (pass.examples > 0 && !runs.empty()) {
      pass.Queue([&] {
        for (const BackwardStep& step : runs) step.run(pass);
      });
    }
    rest = rest.subspan(piece.size());
    if (!rest.empty()) pass.GradientsAreReadyFrom(*rest.front().weights, rest.front().offset);
  }
}

}  // namespace tessera::engine
