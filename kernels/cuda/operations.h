// Launchers of the CUDA kernels; see backend.h for what they do. Each queues its work on `stream` and returns
// the launch's error. No float is added atomically, so results repeat bit for bit.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

#include "kernels/dense_operands.h"
#include "kernels/routing_operands.h"
#include "kernels/sparse_operands.h"

namespace tessera::cuda {

cudaError_t GroupKeys(cudaStream_t stream, const TableSet& tables, const RowRules& rules,
                      const KeyBatch& batch, const KeyGroups& groups, uint64_t* scratch,
                      size_t scratch_words);
cudaError_t RouteKeys(cudaStream_t stream, const Routing& op, const KeyBatch& batch, uint64_t* scratch,
                      size_t scratch_words);
cudaError_t ListRequests(cudaStream_t stream, const RequestListing& op);
cudaError_t ListReplicas(cudaStream_t stream, const ReplicaListing& op);
cudaError_t Pool(cudaStream_t stream, const TableSet& tables, const KeyBatch& batch, const PoolOperands& op);
cudaError_t Gather(cudaStream_t stream, const TableSet& tables, const KeyBatch& requests, float* replies);
cudaError_t UpdateRows(cudaStream_t stream, const TableSet& tables, const RowRules& rules,
                       const KeyBatch& batch, const KeyGroups& groups, const RowGradients& gradients,
                       float* scratch);
cudaError_t ReadRows(cudaStream_t stream, const TableSet& tables, int table, const uint64_t* keys,
                     Matrix<float> rows);
cudaError_t InsertRows(cudaStream_t stream, const TableSet& tables, int table, const uint64_t* keys,
                       Matrix<const float> rows);

cudaError_t CreateRows(cudaStream_t stream, const TableSet& tables, const RowRules& rules, const NewRow* rows,
                       int64_t count);
cudaError_t CopyRows(cudaStream_t stream, const RowCopies& copies);

// Sums each column from its first row to its last.
cudaError_t AddRowsInOrder(cudaStream_t stream, Matrix<const float> terms, float* sums);

}  // namespace tessera::cuda
