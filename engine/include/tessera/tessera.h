// The whole API. Start with model.h to serve a model, trainer.h to learn online, and run.h to train from
// files.
#pragma once

#include "tessera/cluster.h"
#include "tessera/device.h"
#include "tessera/examples.h"
#include "tessera/frame.h"
#include "tessera/job.h"
#include "tessera/model.h"
#include "tessera/notice.h"
#include "tessera/progress.h"
#include "tessera/run.h"
#include "tessera/status.h"
#include "tessera/trainer.h"
#include "tessera/version.h"
