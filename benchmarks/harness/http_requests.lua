-- For wrk: sends the requests that http_requests.py wrote, in turn, and ends with a line of figures.
local requests = {}
local sent = 0

function init(arguments)
  local file = assert(io.open(arguments[1], "rb"))
  for size in file:lines() do
    requests[#requests + 1] = file:read(tonumber(size))
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local failed = 0
  for _, count in pairs(summary.errors) do
    failed = failed + count
  end
  print(summary.requests .. " " .. failed .. " " .. summary.duration .. " " .. latency:percentile(50) .. " " .. latency:percentile(99))
end
