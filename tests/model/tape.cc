#include "tests/model/tape.h"

#include <numeric>
#include <ranges>
#include <stdexcept>

namespace tessera::engine::test {

using Vector = std::vector<double>;

Tape::Value Tape::Record(Vector values, std::function<void(const Vector&)> pass_back) {
  Vector zeros(values.size());
  return &nodes_.emplace_back(Node{std::move(values), std::move(zeros)}, std::move(pass_back)).first;
}

Vector& Tape::GradientOf(const std::string& name) {
  return gradients_->try_emplace(name, weights_.at(name).size()).first->second;
}

Tape::Value Tape::Constant(Vector values) {
  return Record(std::move(values), [](const Vector&) {});
}

Tape::Value Tape::Weight(const std::string& name) {
  return Record(weights_.at(name), [this, name](const Vector& above) {
    Vector& gradient = GradientOf(name);
    for (size_t i = 0; i < above.size(); ++i) gradient[i] += above[i];
  });
}

Tape::Value Tape::Times(Value x, const std::string& name, size_t outputs) {
  Vector result(outputs);
  if (x->values.empty()) return Constant(result);
  const Vector& matrix = weights_.at(name);
  if (matrix.size() != x->values.size() * outputs) throw std::runtime_error(name + " has another shape");
  const double* weight = matrix.data();
  for (const double input : x->values) {
    for (double& sum : result) sum += input * *weight++;
  }
  return Record(result, [this, x, name, &matrix](const Vector& above) {
    double* gradient = GradientOf(name).data();
    const double* each = matrix.data();
    for (size_t i = 0; i < x->values.size(); ++i) {
      for (const double slope : above) {
        *gradient++ += x->values[i] * slope;
        x->gradient[i] += *each++ * slope;
      }
    }
  });
}

Tape::Value Tape::Add(Value a, Value b) {
  Vector result = a->values;
  for (size_t i = 0; i < result.size(); ++i) result[i] += b->values.at(i);
  return Record(result, [a, b](const Vector& above) {
    for (size_t i = 0; i < above.size(); ++i) {
      a->gradient[i] += above[i];
      b->gradient[i] += above[i];
    }
  });
}

Tape::Value Tape::Multiply(Value a, Value b) {
  Vector result = a->values;
  for (size_t i = 0; i < result.size(); ++i) result[i] *= b->values.at(i);
  return Record(result, [a, b](const Vector& above) {
    for (size_t i = 0; i < above.size(); ++i) {
      a->gradient[i] += above[i] * b->values[i];
      b->gradient[i] += above[i] * a->values[i];
    }
  });
}

Tape::Value Tape::Sum(Value x) {
  return Record({std::accumulate(x->values.begin(), x->values.end(), 0.0)}, [x](const Vector& above) {
    for (double& slope : x->gradient) slope += above[0];
  });
}

Tape::Value Tape::Join(const std::vector<Value>& parts) {
  Vector result;
  for (Value part : parts) result.insert(result.end(), part->values.begin(), part->values.end());
  return Record(result, [parts](const Vector& above) {
    auto next = above.begin();
    for (Value part : parts) {
      for (double& slope : part->gradient) slope += *next++;
    }
  });
}

Tape::Value Tape::Slice(Value x, size_t first, size_t count) {
  return Record({x->values.data() + first, x->values.data() + first + count},
                [x, first](const Vector& above) {
                  for (size_t i = 0; i < above.size(); ++i) x->gradient[first + i] += above[i];
                });
}

void Tape::Backward(Value result, Vector gradient, Weights& gradients) {
  gradients_ = &gradients;
  result->gradient = std::move(gradient);
  for (const auto& [node, pass_back] : std::views::reverse(nodes_)) pass_back(node.gradient);
}

}  // namespace tessera::engine::test
