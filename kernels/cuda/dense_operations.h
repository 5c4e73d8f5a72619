// Launchers of the dense CUDA kernels, which work like those of operations.h.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/dense_operands.h"
#include "kernels/formulas/optimizer.h"
#include "kernels/interaction_operands.h"
#include "kernels/metric_operands.h"

namespace tessera::cuda {

// Adds `bias`, if any, and multiplies the entries whose gate is not positive by `slope`. Without data in
// `gate`, each entry is its own gate.
cudaError_t Activate(cudaStream_t stream, LayerOutput values, const float* bias, float slope,
                     LayerInput gate);
// Sets `flag` if the layer's sums may not be finite, which cuBLAS's ReLU can hide by turning a NaN into 0.
cudaError_t FlagNotFinite(cudaStream_t stream, const LayerForward& op, uint32_t* flag);
// With data in `gate`, the same pass first changes `values` as Activate does. `scratch` has
// kWeightGradientScratchFloats.
cudaError_t SumColumns(cudaStream_t stream, LayerInput values, LayerInput gate, float slope, float* sums,
                       float* scratch);
cudaError_t Convert(cudaStream_t stream, LayerInput from, LayerOutput to);
cudaError_t Dropout(cudaStream_t stream, const DropoutOperands& op);

cudaError_t ApplyBlends(cudaStream_t stream, const BlendOperands& op);
cudaError_t Interact(cudaStream_t stream, const Entrywise& op);
cudaError_t Interact(cudaStream_t stream, const ProductGradients& op);
cudaError_t Interact(cudaStream_t stream, const PairSums& op);
cudaError_t Interact(cudaStream_t stream, const PairDots& op);
cudaError_t SplitClassWeights(cudaStream_t stream, const ClassWeightSplit& op);

// If `not_finite` is set, all results are NaN.
cudaError_t Loss(cudaStream_t stream, const LossOperands& op, const uint32_t* not_finite);
cudaError_t LimitLength(cudaStream_t stream, const LengthLimit& op);
cudaError_t UpdateDense(cudaStream_t stream, const UpdateRule& rule, const DenseParameters& parameters);

cudaError_t Tally(cudaStream_t stream, const ScoredExamples& op, BatchTotals* totals);
cudaError_t ListScores(cudaStream_t stream, const ScoreListing& op);
cudaError_t MergeScores(cudaStream_t stream, const ScoreMerge& op, uint64_t* scratch, size_t scratch_words);

}  // namespace tessera::cuda
