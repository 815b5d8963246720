#include "backend/emulator/events.hpp"

namespace gemmloom::emulator {

Statement statement_of(const Event& event) {
  return {event.operation, event.site.file, event.site.line};
}

std::string to_string(const Statement& statement) {
  return fmt::format("{}:{}: {}", statement.file, statement.line, name_of(statement.operation));
}

Finding make_finding(Hazard hazard, std::string message, const std::vector<Event>& events) {
  Finding finding{hazard, std::move(message), {}};
  for (const Event& event : events) {
    finding.parties.push_back({statement_of(event), event.workgroup, event.thread});
  }
  return finding;
}

std::string to_string(const Finding& finding) {
  std::string text = fmt::format("{}: {}", name_of(finding.hazard), finding.message);
  for (const Finding::Party& party : finding.parties) {
    text += fmt::format("\n  {} (workgroup {}, thread {})", to_string(party.statement),
                        party.workgroup, party.thread);
  }
  return text;
}

}  // namespace gemmloom::emulator
