#include "engine/model/deep_part.h"

#include <algorithm>

#include "absl/strings/str_format.h"

namespace tessera::engine {
namespace {

using Home = LayerStack::Home;
using Kind = InteractionSpec::Kind;

// Layers whose output is a term of the logits.
class LogitTerm {
 public:
  LogitTerm(const Home& home, const std::vector<LayerStack::InputPart>& input,
            const std::vector<LayerStack::LayerSpec>& layers)
      : layers_(home, input, layers), logits_(home.activations.Add(Padded(layers.back().outputs))) {}

  void Forward(const Pass& pass, Matrix<const float> input, LossOperands& loss) const {
    layers_.Forward(pass, input, pass[logits_]);
    loss.AddTerm(pass[logits_]);
  }
  const LayerStack& layers() const { return layers_; }

 private:
  LayerStack layers_;
  Activation logits_;
};

// The hidden layers and the output.
LogitTerm Tower(const Home& home, const ModelSpec& spec, const std::vector<LayerStack::InputPart>& input) {
  std::vector<LayerStack::LayerSpec> layers;
  layers.reserve(spec.hidden.size() + 1);
  for (const int units : spec.hidden) {
    layers.push_back(
        {absl::StrFormat("layer%d", layers.size()), units, spec.negative_slope, 0, spec.dropout});
  }
  layers.push_back({"output", spec.outputs(), kNoActivation, spec.initial_bias});
  return {home, input, layers};
}

// Linear in its input.
LogitTerm Readout(const Home& home, const ModelSpec& spec, const std::string& name, int inputs) {
  return {home, {{"weights", inputs}}, {{name, spec.outputs(), kNoActivation, std::nullopt}}};
}

class Plain final : public DeepPart {
 public:
  Plain(const Home& home, const ModelSpec& spec, const DeepInput& input)
      : input_(input),
        tower_(Tower(home, spec,
                     {{"embedding_weights", input.embedding_width}, {"number_weights", input.numbers}})) {}

  void Forward(const Pass& pass, Matrix<const float> input, LossOperands& loss) const override {
    tower_.Forward(pass, input, loss);
  }
  void Backward(const Pass& pass, Matrix<float> input, Matrix<const float> logit_gradient) const override {
    tower_.layers().Backward(pass, input, logit_gradient, input_.EmbeddingsOf(input));
  }

 private:
  DeepInput input_;
  LogitTerm tower_;
};

class DeepFm final : public DeepPart {
 public:
  DeepFm(const Home& home, const ModelSpec& spec, const DeepInput& input)
      : input_(input),
        dim_(input.embedding_width / input.embeddings),
        sums_(home.activations.Add(Padded(dim_))),
        sums_gradient_(home.activations.AddGradient(Padded(dim_))),
        pairs_gradient_(home.activations.AddGradient(Padded(input.embedding_width))),
        readout_(spec.outputs() == 1 ? std::nullopt : std::optional(Readout(home, spec, "pairs", dim_))),
        plain_(home, spec, input) {}

  void Forward(const Pass& pass, Matrix<const float> input, LossOperands& loss) const override {
    pass.backend.Interact(PairSums{.vectors = {input, input_.embeddings, dim_}, .sums = pass[sums_]});
    if (readout_) {
      readout_->Forward(pass, pass[sums_], loss);
    } else {
      loss.pair_terms = pass[sums_];
    }
    plain_.Forward(pass, input, loss);
  }

  void Backward(const Pass& pass, Matrix<float> input, Matrix<const float> logit_gradient) const override {
    if (readout_) {
      // The tower's tensors lie behind these, and are not ready.
      const Pass unsummed{pass.backend, pass.activations, pass.examples, pass.step};
      readout_->layers().Backward(unsummed, pass[sums_], logit_gradient, pass[sums_gradient_]);
    }
    pass.backend.Interact(
        PairSums{.vectors = {input, input_.embeddings, dim_},
                 .sums_gradient = readout_ ? pass[sums_gradient_] : logit_gradient.Columns(0, 1),
                 .gradient = {pass[pairs_gradient_], input_.embeddings, dim_}});
    plain_.Backward(pass, input, logit_gradient);
    const Matrix<float> embeddings = input_.EmbeddingsOf(input);
    pass.backend.Interact(
        Entrywise{.values = embeddings, .terms = pass[pairs_gradient_], .result = embeddings});
  }

 private:
  DeepInput input_;
  int dim_;
  Activation sums_;
  Activation sums_gradient_;
  Activation pairs_gradient_;
  std::optional<LogitTerm> readout_;  // Adding the same sum to every class would change nothing.
  Plain plain_;
};

// x[l + 1] = x[0] * (x[l] W + b) + x[l]
class Dcn final : public DeepPart {
 public:
  Dcn(const Home& home, const ModelSpec& spec, const DeepInput& input)
      : input_(input),
        width_(input.embedding_width + input.numbers),
        crosses_(CrossesOf(home, spec.interaction, width_)),
        readout_(spec.interaction.is_cross_stacked ? std::nullopt
                                                   : std::optional(Readout(home, spec, "crossed", width_))),
        tower_(Tower(home, spec, {{"weights", width_}})),
        through_sums_(home.activations.AddGradient(input.columns)),
        through_factors_(home.activations.AddGradient(input.columns)),
        by_map_(home.activations.AddGradient(input.columns)),
        through_map_(home.activations.AddGradient(input.columns)) {}

  void Forward(const Pass& pass, Matrix<const float> input, LossOperands& loss) const override {
    Matrix<const float> below = input;
    for (const Cross& cross : crosses_) {
      cross.map.Forward(pass, below, pass[cross.mapped]);
      pass.backend.Interact(Entrywise{
          .values = input, .factors = pass[cross.mapped], .terms = below, .result = pass[cross.output]});
      below = pass[cross.output];
    }
    if (readout_) readout_->Forward(pass, below, loss);
    tower_.Forward(pass, readout_ ? input : below, loss);
  }

  void Backward(const Pass& pass, Matrix<float> input, Matrix<const float> logit_gradient) const override {
    const Matrix<const float> top = pass[crosses_.back().output];
    const Matrix<float> gradient = pass[through_sums_];
    Matrix<const float> direct;  // What has reached x[0] by other ways than through x[1].
    if (readout_) {
      tower_.layers().Backward(pass, input, logit_gradient, pass[through_factors_]);
      direct = pass[through_factors_];
    }
    (readout_ ? readout_->layers() : tower_.layers()).Backward(pass, top, logit_gradient, gradient);
    for (size_t i = crosses_.size(); i-- > 0;) {
      const Cross& cross = crosses_[i];
      pass.backend.Interact(Entrywise{.values = gradient, .factors = input, .result = pass[by_map_]});
      pass.backend.Interact(Entrywise{.values = gradient,
                                      .factors = pass[cross.mapped],
                                      .terms = direct,
                                      .result = pass[through_factors_]});
      direct = pass[through_factors_];
      cross.map.Backward(pass, i == 0 ? input : pass[crosses_[i - 1].output], pass[by_map_],
                         pass[through_map_]);
      pass.backend.Interact(Entrywise{.values = gradient, .terms = pass[through_map_], .result = gradient});
    }
    pass.backend.Interact(
        Entrywise{.values = gradient, .terms = direct, .result = input_.EmbeddingsOf(input)});
  }

 private:
  struct Cross {
    LayerStack map;
    Activation mapped;
    Activation output;
  };

  static std::vector<Cross> CrossesOf(const Home& home, const InteractionSpec& spec, int width) {
    std::vector<Cross> crosses;
    for (int i = 0; i < spec.cross_layers; ++i) {
      const std::string name = absl::StrFormat("cross%d", i);
      std::vector<LayerStack::LayerSpec> layers;
      if (spec.cross_rank > 0)
        layers.push_back({name + "/down", spec.cross_rank, kNoActivation, std::nullopt});
      layers.push_back({name, width});
      crosses.push_back({{home, {{"weights", width}}, layers},
                         home.activations.Add(Padded(width)),
                         home.activations.Add(Padded(width))});
    }
    return crosses;
  }

  DeepInput input_;
  int width_;
  std::vector<Cross> crosses_;
  std::optional<LogitTerm> readout_;  // Unless the tower is stacked on the cross layers.
  LogitTerm tower_;
  // Gradients: by x[l], by x[0] as a factor, by x[l] W + b, and by x[l] through that.
  Activation through_sums_;
  Activation through_factors_;
  Activation by_map_;
  Activation through_map_;
};

// The tower reads the numbers' embedding, and then the dot products.
class Dlrm final : public DeepPart {
 public:
  Dlrm(const Home& home, const ModelSpec& spec, const DeepInput& input)
      : input_(input),
        dim_(input.embedding_width / input.embeddings),
        bottom_width_(input.numbers > 0 ? dim_ : 0),
        dots_(PairDots::Place(input.embeddings + (input.numbers > 0 ? 1 : 0), 0)),
        negative_slope_(spec.negative_slope),
        bottom_(BottomOf(home, spec, dim_)),
        tower_(Tower(home, spec, {{"bottom_weights", bottom_width_}, {"dot_weights", dots_}})),
        top_(home.activations.Add(Padded(bottom_width_) + Padded(dots_))),
        top_gradient_(home.activations.AddGradient(top_.columns)),
        embeddings_gradient_(home.activations.AddGradient(Padded(input.embedding_width))),
        bottom_gradient_(home.activations.AddGradient(Padded(bottom_width_))) {}

  void Forward(const Pass& pass, Matrix<const float> input, LossOperands& loss) const override {
    if (bottom_) bottom_->Forward(pass, input_.NumbersOf(input), BottomIn(pass[top_]));
    pass.backend.Interact(PairDots{VectorsOf(pass, input), DotsIn(pass[top_])});
    tower_.Forward(pass, pass[top_], loss);
  }

  void Backward(const Pass& pass, Matrix<float> input, Matrix<const float> logit_gradient) const override {
    tower_.layers().Backward(pass, pass[top_], logit_gradient, pass[top_gradient_]);
    const Matrix<float> by_bottom = BottomIn(pass[bottom_gradient_]);
    pass.backend.Interact(PairDots{VectorsOf(pass, input),
                                   DotsIn(pass[top_gradient_]),
                                   {pass[embeddings_gradient_], input_.embeddings, dim_, by_bottom}});
    if (bottom_) {
      pass.backend.Interact(Entrywise{.values = by_bottom,
                                      .terms = BottomIn(pass[top_gradient_]),
                                      .gate = BottomIn(pass[top_]),
                                      .slope = negative_slope_,
                                      .result = by_bottom});
      bottom_->Backward(pass, input_.NumbersOf(input), by_bottom, {});
    }
    pass.backend.Interact(
        Entrywise{.values = pass[embeddings_gradient_], .result = input_.EmbeddingsOf(input)});
  }

 private:
  static std::optional<LayerStack> BottomOf(const Home& home, const ModelSpec& spec, int dim) {
    if (spec.features.numbers == 0) return std::nullopt;
    std::vector<int> sizes = spec.interaction.bottom_hidden;
    sizes.push_back(dim);
    std::vector<LayerStack::LayerSpec> layers;
    layers.reserve(sizes.size());
    for (const int units : sizes)
      layers.push_back({absl::StrFormat("bottom%d", layers.size()), units, spec.negative_slope});
    return LayerStack(home, {{"weights", spec.features.numbers}}, layers);
  }

  Matrix<float> BottomIn(Matrix<float> top) const {
    return bottom_ ? top.Columns(0, Padded(bottom_width_)) : Matrix<float>();
  }
  Matrix<float> DotsIn(Matrix<float> top) const { return top.Columns(Padded(bottom_width_), dots_); }
  Vectors<const float> VectorsOf(const Pass& pass, Matrix<const float> input) const {
    return {input, input_.embeddings, dim_, BottomIn(pass[top_])};
  }

  DeepInput input_;
  int dim_;
  int bottom_width_;
  int dots_;
  float negative_slope_;
  std::optional<LayerStack> bottom_;
  LogitTerm tower_;
  Activation top_;
  Activation top_gradient_;
  Activation embeddings_gradient_;
  Activation bottom_gradient_;
};

}  // namespace

// A cross layer's matrix is square, so its input has no padding in the middle. Without a deep part the wide
// part's layer holds the bias, so it needs an input even without numbers.
DeepInput::DeepInput(const ModelSpec& spec, int embedding_count, int width)
    : embeddings(embedding_count),
      embedding_width(width),
      numbers(spec.features.numbers),
      number_column(spec.interaction.kind == Kind::kDcn ? width : Padded(width)),
      columns(Padded(number_column + std::max(numbers, spec.deep ? 0 : 1))) {}

std::unique_ptr<DeepPart> MakeDeepPart(const Home& home, const ModelSpec& spec, const DeepInput& input) {
  switch (spec.interaction.kind) {
    case Kind::kDeepFm:
      return std::make_unique<DeepFm>(home, spec, input);
    case Kind::kDcn:
      return std::make_unique<Dcn>(home, spec, input);
    case Kind::kDlrm:
      return std::make_unique<Dlrm>(home, spec, input);
    case Kind::kNone:
      break;
  }
  return std::make_unique<Plain>(home, spec, input);
}

}  // namespace tessera::engine
