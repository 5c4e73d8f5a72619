// The constants of the table kernels that only a GPU can choose. benchmarks/tuning/run.sh sets them with -D.
#pragma once

#ifndef TESSERA_BLOCK_THREADS
#define TESSERA_BLOCK_THREADS 256
#endif
#ifndef TESSERA_LOADS_IN_FLIGHT
#define TESSERA_LOADS_IN_FLIGHT 4
#endif
#ifndef TESSERA_ROWS_PER_TEAM
#define TESSERA_ROWS_PER_TEAM 4
#endif
#ifndef TESSERA_REGISTERS
#define TESSERA_REGISTERS 64
#endif

namespace tessera::cuda {

inline constexpr int kBlockThreads = TESSERA_BLOCK_THREADS;
// The quads that a lane asks for before it waits for the first. A power of two.
inline constexpr int kLoadsInFlight = TESSERA_LOADS_IN_FLIGHT;
// The rows that a team updates one after another. More take fewer instructions, but leave a small batch with
// fewer warps.
inline constexpr int kRowsPerTeam = TESSERA_ROWS_PER_TEAM;
// On a multiprocessor. With 64 registers a thread, half of an H100's warps can run.
inline constexpr int kTableBlocks = (1 << 16) / TESSERA_REGISTERS / kBlockThreads;

}  // namespace tessera::cuda
