#include "engine/model/operations.h"

namespace tessera::engine {

Node* MultiplyAdd(Graph& graph, Node* values, Node* factors, Node* terms) {
  Node* output = graph.AddOutput(values->shape, values->data.is_bf16);
  graph.Add(
      [=](const Pass& pass) {
        pass.backend.Interact(Entrywise{.values = pass.Either(values->data),
                                        .factors = pass.Either(factors->data),
                                        .terms = pass.Either(terms->data),
                                        .result = pass.Either(output->data)});
      },
      [=](GradientPlan& plan) -> GraphStep {
        const Activation gradient = plan.Take(output);
        const Activation by_factors = plan.Write(factors);
        const GradientPlan::Sum by_values = plan.Accumulate(values);
        if (terms != values) plan.Share(terms, gradient);
        return [=](const Pass& pass) {
          pass.backend.Interact(ProductGradients{pass.Either(gradient), pass.Either(values->data),
                                                 pass.Either(factors->data), pass.Either(by_values.earlier),
                                                 terms == values, pass.Either(by_values.result),
                                                 pass.Either(by_factors)});
        };
      });
  return output;
}

Node* SumPairs(Graph& graph, Node* vectors, int count) {
  const int dim = vectors->width() / count;
  Node* sums = graph.AddOutput({{dim}});
  graph.Add(
      [=](const Pass& pass) {
        pass.backend.Interact(PairSums{{pass[vectors->data], count, dim}, pass[sums->data]});
      },
      [=](GradientPlan& plan) -> GraphStep {
        const Activation gradient = plan.Take(sums);
        return [=, by_vectors = plan.Write(vectors, true)](const Pass& pass) {
          pass.backend.Interact(PairSums{
              {pass[vectors->data], count, dim}, {}, pass[gradient], {pass[by_vectors], count, dim}});
        };
      });
  return sums;
}

Node* DotPairs(Graph& graph, Node* vectors, int count, Node* extra) {
  const int dim = vectors->width() / count;
  const int pairs = PairDots::Place(count + (extra == nullptr ? 0 : 1), 0);
  Node* dots = graph.AddOutput({{pairs}});
  const auto run = [=](const Pass& pass, Activation products, Vectors<float> gradient) {
    const Vectors<const float> all{pass[vectors->data], count, dim,
                                   pass[extra == nullptr ? Activation() : extra->data]};
    pass.backend.Interact(PairDots{all, pass[products.Columns(0, pairs)], gradient});
  };
  graph.Add([=](const Pass& pass) { run(pass, dots->data, {}); },
            [=](GradientPlan& plan) -> GraphStep {
              const Activation gradient = plan.Take(dots);
              const Activation by_vectors = plan.Write(vectors);
              return [=, by_extra = plan.Write(extra)](const Pass& pass) {
                run(pass, gradient, {pass[by_vectors], count, dim, pass[by_extra]});
              };
            });
  return dots;
}

Node* Pack(Graph& graph, const std::vector<Node*>& parts) {
  struct Piece {
    Node* part;
    bool is_input;
    int column;
  };
  std::vector<Piece> pieces;
  int width = 0;
  for (Node* part : parts) {
    pieces.push_back({part, part->data.buffer >= 0, width});
    width += part->width();
  }
  Node* whole = graph.AddOutput({{width}}, graph.dense.multiplies_in_bf16());
  graph.Add(
      [=](const Pass& pass) {
        for (const auto& [part, is_input, column] : pieces) {
          pass.backend.Convert(pass.Either(part->data).Columns(0, part->width()),
                               pass.Either(whole->data).Columns(column, part->width()));
        }
      },
      [=](GradientPlan& plan) -> GraphStep {
        const Activation gradient = plan.Take(whole);
        for (const Piece& piece : pieces) {
          if (piece.part->gradient_owner == nullptr) continue;
          const Node& owner = *piece.part->gradient_owner;
          if (piece.is_input) plan.Share(piece.part, owner.data);
          plan.AddStep([=, width = owner.width(),
                        term = piece.is_input ? owner.data : plan.Write(piece.part)](const Pass& pass) {
            pass.backend.Convert(pass.Either(gradient).Columns(piece.column, width),
                                 pass.Either(term).Columns(0, width));
          });
        }
        return [](const Pass&) {};
      });
  return whole;
}

Node* Concatenate(Graph& graph, const std::vector<Node*>& parts) {
  Node* whole = graph.AddOutput({});
  for (Node* part : parts) {
    part->parent = whole;
    part->column = whole->columns();
    whole->shape.insert(whole->shape.end(), part->shape.begin(), part->shape.end());
  }
  graph.Add([](const Pass&) {},
            [=](GradientPlan& plan) -> GraphStep {
              const Activation gradient = plan.Take(whole);
              for (Node* part : parts) plan.Share(part, gradient.Columns(part->column, part->columns()));
              return [](const Pass&) {};
            });
  return whole;
}

}  // namespace tessera::engine
