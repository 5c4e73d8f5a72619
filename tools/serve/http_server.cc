// The only file that includes Boost, which is slow to compile.
#include "tools/serve/http_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <deque>
#include <set>
#include <thread>
#include <utility>  // Asio 1.74 needs it, and does not include it.

#define BOOST_ASIO_NO_DEPRECATED
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <boost/beast/http/write.hpp>

#include "engine/base/text.h"

namespace tessera::engine::serve {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using boost::system::error_code;
using Clock = std::chrono::steady_clock;
using Socket = asio::basic_stream_socket<tcp, asio::io_context::executor_type>;

// Deadlines are checked this often, so no request needs a timer.
constexpr std::chrono::milliseconds kTick(50);
constexpr size_t kMostHeaderBytes = 16 << 10;
// Beyond the limit, so many connections are still taken, to answer a probe or say 429. Others wait.
constexpr int kSurplusConnections = 64;
// For one of those to make its request, and for a request that may be on its way when the service stops.
constexpr double kGraceSeconds = 1;

Clock::time_point After(double seconds) {
  return Clock::now() + std::chrono::duration_cast<Clock::duration>(std::chrono::duration<double>(seconds));
}

// What all loops share.
struct Shared {
  const Limits& limits;
  const Routes& routes;
  Metrics& metrics;
  std::atomic<uint64_t> body_bytes = 0;
  asio::thread_pool scorers{static_cast<size_t>(limits.threads)};
  // Apart, so that neither waits for the other or for the queue.
  asio::thread_pool reloader{1};
  asio::thread_pool reporter{1};
};

class Connection;

// One thread and its connections. Other threads only post to it, and read `load`.
struct Loop {
  Loop(Shared& all, int place) : shared(all), index(place) {}
  // Keeps the loop running, until it has drained.
  void Tick();

  Shared& shared;
  const int index;
  std::atomic<int> load = 0;
  std::set<Connection*> connections;
  std::optional<Clock::time_point> idle_until;  // Set once it drains.
  asio::io_context context{1};
  asio::steady_timer timer{context};
};

// Lives as long as an operation of its own is pending.
class Connection : public std::enable_shared_from_this<Connection> {
 public:
  Connection(Loop& loop, Socket socket, bool is_surplus)
      : loop_(loop), shared_(loop.shared), socket_(std::move(socket)), is_surplus_(is_surplus) {
    loop_.connections.insert(this);
  }
  ~Connection() {
    Hold(0);
    loop_.connections.erase(this);
    --loop_.load;
    --shared_.metrics.connections;
  }

  void Start() { AwaitRequest(Patience()); }

  void CheckDeadline(Clock::time_point now) {
    const bool has_drained = state_ == State::kIdle && loop_.idle_until && now >= *loop_.idle_until;
    if (state_ == State::kWorking || (now < deadline_ && !has_drained)) return;
    error_code ignored;
    if (state_ == State::kReading) {
      state_ = State::kTimedOut;
      socket_.cancel(ignored);
    } else if (state_ != State::kTimedOut) {
      socket_.close(ignored);
    }
  }

 private:
  enum class State : uint8_t { kIdle, kReading, kTimedOut, kWorking, kWriting, kClosing };

  double Patience() const {
    return is_surplus_ ? std::min(kGraceSeconds, shared_.limits.seconds) : shared_.limits.seconds;
  }
  void Enter(State state, double seconds) {
    state_ = state;
    deadline_ = After(seconds);
  }

  void AwaitRequest(double seconds) {
    parser_.emplace();
    parser_->header_limit(kMostHeaderBytes);
    parser_->body_limit(UINT64_MAX);  // CheckSize does that, with a better answer.
    request_.route = Route::kOther;
    is_head_ = false;
    Enter(State::kIdle, seconds);
    Parse();
  }

  void Read() {
    const size_t bytes = held_bytes_ > 0 ? 4 * kSmallBodyBytes : kSmallBodyBytes;
    socket_.async_read_some(
        input_.prepare(bytes), [this, self = shared_from_this()](error_code error, size_t size) {
          if (state_ == State::kTimedOut)
            return Send(Refusal(408, absl::StrFormat("the request did not arrive within %g s", Patience())));
          if (error) return;
          if (state_ == State::kClosing) return Read();
          input_.commit(size);
          Parse();
        });
  }

  void Parse() {
    if (input_.size() > 0 && state_ == State::kIdle) {
      started_ = Clock::now();
      Enter(State::kReading, Patience());
    }
    bool is_waited_for = false;
    while (input_.size() > 0) {
      const bool had_header = parser_->is_header_done();
      error_code error;
      input_.consume(parser_->put(input_.data(), error));
      if (error == http::error::need_more && input_.size() <= kMostHeaderBytes) break;
      if (error == http::error::need_more || error == http::error::header_limit)
        return Send(Refusal(431, absl::StrFormat("the headers are over %d bytes", kMostHeaderBytes)));
      if (error) return Send(Refusal(400, "malformed HTTP: " + error.message()));
      std::optional<Response> refusal = had_header ? std::nullopt : TakeHeader();
      if (!refusal) refusal = CheckSize();
      if (refusal) return Send(*std::move(refusal));
      if (parser_->is_done()) return Dispatch();
      is_waited_for =
          !had_header && boost::beast::iequals(parser_->get()[http::field::expect], "100-continue");
    }
    if (!is_waited_for) return Read();
    static constexpr std::string_view kContinue = "HTTP/1.1 100 Continue\r\n\r\n";
    asio::async_write(socket_, asio::buffer(kContinue.data(), kContinue.size()),
                      [this, self = shared_from_this()](error_code error, size_t) {
                        if (!error && state_ == State::kReading) Read();
                      });
  }

  std::optional<Response> TakeHeader() {
    const auto& message = parser_->get();
    const auto view = [](auto text) { return std::string_view(text.data(), text.size()); };
    const std::string_view target = view(message.target());
    is_head_ = message.method() == http::verb::head;
    request_.method = is_head_ ? "GET" : view(message.method_string());
    request_.path = target.substr(0, target.find('?'));
    request_.authorization = view(message[http::field::authorization]);
    request_.content_type = view(message[http::field::content_type]);
    request_.content_encoding = view(message[http::field::content_encoding]);
    request_.json_length = view(message[kJsonLengthHeader]);
    request_.has_origin = message.count(http::field::origin) > 0;
    std::optional<Response> refusal = shared_.routes.Admit(request_);
    if (refusal || !is_surplus_ || IsProbe(request_.route)) return refusal;
    return Refusal(429,
                   absl::StrFormat("over %d connections are open; try again", shared_.limits.connections));
  }

  // Only bytes that have arrived count towards the service's total, so that a promise of more takes nothing.
  std::optional<Response> CheckSize() {
    const Limits& limits = shared_.limits;
    const uint64_t most = request_.is_trusted ? limits.request_bytes : 0;  // A probe has no body.
    const uint64_t arrived = parser_->get().body().size();
    if (std::max(arrived, parser_->content_length().value_or(0)) > most)
      return Refusal(413, absl::StrFormat("the request is over %d bytes", most));
    if (arrived <= kSmallBodyBytes || Hold(arrived) <= limits.body_bytes()) return std::nullopt;
    return Refusal(429, "requests of over " + FormatBytes(limits.body_bytes()) + " are waiting; try again");
  }

  // Returns what all connections hold then.
  uint64_t Hold(uint64_t bytes) { return shared_.body_bytes += bytes - std::exchange(held_bytes_, bytes); }

  void Dispatch() {
    state_ = State::kWorking;
    request_.body = std::move(parser_->get().body());
    if (request_.route == Route::kReload) return HandTo(shared_.reloader, nullptr);
    if (request_.route == Route::kMetrics) return HandTo(shared_.reporter, nullptr);
    if (request_.route != Route::kScore && request_.route != Route::kInfer)
      return Send(shared_.routes.Answer(request_));

    std::atomic<int>& queued = shared_.metrics.queued;
    if (++queued > shared_.limits.queue) {
      --queued;
      return Send(
          Refusal(429, absl::StrFormat("the queue of %d requests is full; try again", shared_.limits.queue)));
    }
    if (!shared_.routes.IsBrief(request_)) return HandTo(shared_.scorers, &queued);
    // Behind the other requests that have arrived, so that those are counted too.
    asio::post(loop_.context, [this, self = shared_from_this(), &queued] {
      --queued;
      Send(shared_.routes.Answer(request_));
    });
  }

  // The last reference comes back, so that only the loop destroys a connection.
  void HandTo(asio::thread_pool& pool, std::atomic<int>* queued) {
    asio::post(pool, [this, self = shared_from_this(), queued]() mutable {
      if (queued != nullptr) --*queued;
      Response response = shared_.routes.Answer(request_);
      asio::post(loop_.context, [self = std::move(self), response = std::move(response)]() mutable {
        self->Send(std::move(response));
      });
    });
  }

  void Send(Response response) {
    shared_.metrics.Record(loop_.index, request_.route, response.code,
                           std::chrono::duration<double>(Clock::now() - started_).count());
    const bool is_whole = parser_->is_done();
    const bool stays =
        is_whole && parser_->keep_alive() && request_.is_trusted && !is_surplus_ && !loop_.idle_until;
    const double seconds_to_close =
        state_ == State::kTimedOut ? std::min(kGraceSeconds, Patience()) : Patience();
    output_ = {static_cast<http::status>(response.code),
               parser_->is_header_done() ? parser_->get().version() : 11};
    output_.keep_alive(stays);
    output_.set(http::field::content_type, response.content_type);
    for (const auto& [name, value] : response.headers) output_.set(name, value);
    output_.content_length(response.body.size());
    if (!is_head_) output_.body() = std::move(response.body);
    parser_.reset();
    std::string().swap(request_.body);
    // An answer that a client is slow to take counts like a body.
    if (const size_t bytes = output_.body().size(); held_bytes_ > 0 || bytes > kSmallBodyBytes) Hold(bytes);
    Enter(State::kWriting, Patience());
    http::async_write(socket_, output_, [=, this, self = shared_from_this()](error_code error, size_t) {
      if (error) return;
      std::string().swap(output_.body());
      if (held_bytes_ > 0) Hold(0);
      if (stays) return AwaitRequest(shared_.limits.idle_seconds);
      if (is_whole && input_.size() == 0) return;
      // Closing with bytes unread would reset the connection, and the client could lose the answer.
      socket_.shutdown(tcp::socket::shutdown_send, error);
      Enter(State::kClosing, seconds_to_close);
      Read();
    });
  }

  Loop& loop_;
  Shared& shared_;
  Socket socket_;
  const bool is_surplus_;
  State state_ = State::kIdle;
  Clock::time_point deadline_;
  Clock::time_point started_;
  boost::beast::flat_buffer input_;
  std::optional<http::request_parser<http::string_body>> parser_;
  Request request_;
  bool is_head_ = false;
  uint64_t held_bytes_ = 0;
  http::response<http::string_body> output_;
};

void Loop::Tick() {
  const Clock::time_point now = Clock::now();
  for (Connection* connection : connections) connection->CheckDeadline(now);
  if (idle_until && connections.empty()) return;
  timer.expires_after(kTick);
  timer.async_wait([this](error_code) { Tick(); });
}

class BeastServer final : public HttpServer {
 public:
  BeastServer(tcp::endpoint endpoint, const Limits& limits)
      : endpoint_(std::move(endpoint)), limits_(limits) {}

  absl::Status Bind() {
    error_code error;
    acceptor_.open(endpoint_.protocol(), error);
    if (!error) acceptor_.set_option(tcp::acceptor::reuse_address(true), error);
    if (!error) acceptor_.non_blocking(true, error);
    if (!error) acceptor_.bind(endpoint_, error);
    return Check(error);
  }

  absl::StatusOr<std::string> Listen() override {
    error_code error;
    acceptor_.listen(tcp::acceptor::max_listen_connections, error);
    TESSERA_RETURN_IF_ERROR(Check(error));
    endpoint_ = acceptor_.local_endpoint();
    return "http://" + Place();
  }

  void Run(const Routes& routes, Metrics& metrics, absl::FunctionRef<bool()> should_stop) override {
    Shared shared{limits_, routes, metrics};
    std::deque<Loop> loops;
    std::vector<std::thread> threads;
    for (int i = 0; i < limits_.threads; ++i) {
      Loop& loop = loops.emplace_back(shared, i);
      loop.Tick();
      threads.emplace_back([&loop] { loop.context.run(); });
    }
    while (!should_stop()) {
      pollfd waiting{acceptor_.native_handle(), POLLIN, 0};
      poll(&waiting, 1, kTick.count());
      if (!AcceptAll(loops, limits_.connections + kSurplusConnections))
        std::this_thread::sleep_for(kTick / 10);
    }
    metrics.is_draining = true;
    // Their clients take them for open already.
    AcceptAll(loops, limits_.connections + kSurplusConnections);
    acceptor_.close();
    for (Loop& loop : loops) asio::post(loop.context, [&loop] { loop.idle_until = After(kGraceSeconds); });
    for (std::thread& thread : threads) thread.join();
    for (asio::thread_pool* pool : {&shared.scorers, &shared.reloader, &shared.reporter}) pool->join();
  }

 private:
  std::string Place() const {
    const std::string host = endpoint_.address().to_string();
    return absl::StrFormat("%s:%d", endpoint_.address().is_v6() ? "[" + host + "]" : host, endpoint_.port());
  }

  absl::Status Check(error_code error) const {
    if (!error) return absl::OkStatus();
    return RunFailure(
        "cannot listen on %s: %s; give another %s", Place(), error.message(),
        error == asio::error::address_in_use || error == asio::error::access_denied ? "--port" : "--host");
  }

  // Gives each to the loop that has fewest. Returns false if some must wait, for room or for descriptors.
  bool AcceptAll(std::deque<Loop>& loops, int most) {
    for (std::atomic<int>& open = loops[0].shared.metrics.connections; open < most;) {
      const int descriptor = accept4(acceptor_.native_handle(), nullptr, nullptr, SOCK_CLOEXEC);
      if (descriptor < 0) return errno == EAGAIN;
      Loop& loop = *std::ranges::min_element(loops, {}, [](const Loop& each) { return each.load.load(); });
      ++loop.load;
      asio::post(loop.context, [&loop, descriptor, protocol = endpoint_.protocol(),
                                is_surplus = ++open > limits_.connections] {
        Socket socket(loop.context);
        error_code error;
        if (socket.assign(protocol, descriptor, error); error)
          close(descriptor);  // Its first read then fails.
        socket.set_option(tcp::no_delay(true), error);
        std::make_shared<Connection>(loop, std::move(socket), is_surplus)->Start();
      });
    }
    return false;
  }

  tcp::endpoint endpoint_;
  const Limits limits_;
  asio::io_context context_;  // Never run.
  tcp::acceptor acceptor_{context_};
};

}  // namespace

absl::StatusOr<Address> ResolveHost(const std::string& host) {
  const bool has_brackets = host.starts_with('[') && host.ends_with(']');
  const std::string bare = has_brackets ? host.substr(1, host.size() - 2) : host;
  asio::io_context context;
  error_code error;
  const auto found = tcp::resolver(context).resolve(bare, "0", tcp::resolver::numeric_service, error);
  if (error || found.empty())
    return BadJob("--host: %s is no address, and no name of one: %s", Quote(host), error.message());
  auto chosen = std::find_if(found.begin(), found.end(),
                             [](const auto& each) { return each.endpoint().address().is_v4(); });
  const asio::ip::address address = (chosen == found.end() ? found.begin() : chosen)->endpoint().address();
  return Address{address.to_string(), address.is_loopback()};
}

absl::StatusOr<std::unique_ptr<HttpServer>> HttpServer::Bind(const Address& address, int port,
                                                             const Limits& limits) {
  auto server =
      std::make_unique<BeastServer>(tcp::endpoint(asio::ip::make_address(address.digits), port), limits);
  TESSERA_RETURN_IF_ERROR(server->Bind());
  return server;
}

}  // namespace tessera::engine::serve
