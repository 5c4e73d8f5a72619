// The CPU's version of each Backend operation; see backend.h for what they do. No result depends on the
// number of threads or on which thread does what.
#pragma once

#include <cstdint>
#include <span>

#include "kernels/cpu/thread_pool.h"
#include "kernels/dense_operands.h"
#include "kernels/interaction_operands.h"
#include "kernels/metric_operands.h"
#include "kernels/routing_operands.h"
#include "kernels/sparse_operands.h"

namespace tessera::cpu {

void GroupKeys(ThreadPool& pool, const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
               const KeyGroups& groups, std::span<uint64_t> scratch);
void RouteKeys(ThreadPool& pool, const Routing& op, const KeyBatch& batch, std::span<uint64_t> scratch);
void ListRequests(ThreadPool& pool, const RequestListing& op);
void ListReplicas(ThreadPool& pool, const ReplicaListing& op, std::span<uint64_t> scratch);
void Pool(ThreadPool& pool, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op);
void Gather(ThreadPool& pool, const TableSet& tables, const KeyBatch& requests, float* replies);
void UpdateRows(ThreadPool& pool, const TableSet& tables, const RowRules& rules, const KeyBatch& batch,
                const KeyGroups& groups, const RowGradients& gradients);

void Forward(ThreadPool& pool, const LayerForward& op);
void InputGradient(ThreadPool& pool, const LayerInputGradient& op);
// It needs its scratch only to give threads shares of at least so many examples.
inline constexpr int kLeastSharedExamples = 512;
void WeightGradient(ThreadPool& pool, const LayerWeightGradient& op);
void Dropout(ThreadPool& pool, const DropoutOperands& op);
void CopyColumns(ThreadPool& pool, Matrix<const float> from, Matrix<float> to);
void Interact(ThreadPool& pool, const Entrywise& op);
void Interact(ThreadPool& pool, const ProductGradients& op);
void Interact(ThreadPool& pool, const PairSums& op);
void Interact(ThreadPool& pool, const PairDots& op);
void SplitClassWeights(ThreadPool& pool, const ClassWeightSplit& op);
void LimitLength(ThreadPool& pool, const LengthLimit& op);
void UpdateDense(ThreadPool& pool, const UpdateRule& rule, const DenseParameters& parameters);

void Tally(const ScoredExamples& op, BatchTotals& totals);
void MergeScores(const ScoreMerge& op);

}  // namespace tessera::cpu
