#include "tessera/device.h"

#include "engine/api/check/device_checks.h"
#include "engine/api/check/findings_text.h"
#include "engine/spec/public_status.h"

namespace tessera {

StatusOr<DeviceReport> CheckDevice(const RunOptions& options) {
  return engine::Guarded([&]() -> absl::StatusOr<DeviceReport> {
    TESSERA_ASSIGN_OR_RETURN(const engine::Findings findings, engine::RunDeviceChecks(options));
    return DeviceReport{engine::ToPublic(VerdictOf(findings)), DescribeFindings(findings), ToJson(findings)};
  });
}

}  // namespace tessera
