//! Explains the notes, decisions and failures of an agent's turn, in the user's language.

use super::turn::{Decider, Decision, Ending, Note};
use crate::Error;
use crate::protocol::SessionName;
use crate::protocol::text::{excerpt, shell_word};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    English,
    Chinese,
}

/// Formats the English or the Chinese text.
macro_rules! say {
    ($language:expr, $english:literal, $chinese:literal) => {
        match $language {
            Language::English => format!($english),
            Language::Chinese => format!($chinese),
        }
    };
}

impl Language {
    /// Picks the language from the first of `TA_LANGUAGE` and the locale variables that is set.
    pub fn current() -> Self {
        let chosen = ["TA_LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG"]
            .into_iter()
            .filter_map(|name| std::env::var(name).ok())
            .find(|value| !value.is_empty());
        match chosen {
            Some(value) if value.to_ascii_lowercase().starts_with("zh") => Self::Chinese,
            _ => Self::English,
        }
    }

    /// `meant` is the name that `name` seems to be a typo of.
    pub fn no_such_agent(self, name: &SessionName, meant: Option<SessionName>) -> Error {
        let word = shell_word(name.as_str());
        let hint = match meant {
            Some(meant) => say!(self, "did you mean {meant}?", "是否想输入 {meant}？"),
            None => say!(
                self,
                "see ta agent list, or create it: ta agent create {word}",
                "查看 ta agent list，或创建它：ta agent create {word}"
            ),
        };
        Error::not_found(say!(
            self,
            "there is no agent {name}",
            "没有名为 {name} 的智能体"
        ))
        .hint(hint)
    }

    pub fn note(self, note: &Note) -> String {
        match note {
            Note::Waiting => {
                say!(
                    self,
                    "waiting for the turn that is under way",
                    "正在等待当前回合结束"
                )
            }
            Note::Reopened { cause } => say!(
                self,
                "could not load the earlier session ({cause}); a new one was given the transcript",
                "无法加载之前的会话（{cause}）；已新建会话并转交对话记录"
            ),
            Note::HandedOver => say!(
                self,
                "the conversation was too long for the model; a new session was given its last part",
                "对话超出了模型的上下文长度；已新建会话并转交最近的记录"
            ),
            Note::Rerun => say!(
                self,
                "the shared process was stopped because of another agent; asking again",
                "共用进程因另一个智能体而被终止；正在重新提问"
            ),
            Note::NothingBack { command } => {
                say!(
                    self,
                    "/{command} ran, with nothing back",
                    "/{command} 已执行，没有返回内容"
                )
            }
            Note::OptionIgnored { option, cause } => {
                say!(
                    self,
                    "could not set {option}: {cause}",
                    "无法设置 {option}：{cause}"
                )
            }
            Note::Notice { text } => text.clone(),
            Note::Untrusted { agent, files, .. } => {
                let names: Vec<_> = files.iter().map(|file| file.to_string_lossy()).collect();
                let files = names.join(", ");
                let agent = shell_word(agent.as_str());
                say!(
                    self,
                    "the folder is not trusted, so the agent runs without {files}; to use them: ta agent set {agent} --trust",
                    "该目录尚未被信任，因此不会加载 {files}；如需使用：ta agent set {agent} --trust"
                )
            }
            Note::Stalled { tool, seconds } => say!(
                self,
                "one tool call has been running for {seconds} s: {tool}",
                "一次工具调用已运行 {seconds} 秒：{tool}"
            ),
            Note::Fetching { package, seconds } => say!(
                self,
                "npx is downloading or starting {package} ({seconds} s so far)",
                "npx 正在下载或启动 {package}（已用 {seconds} 秒）"
            ),
            Note::NotSteered => say!(
                self,
                "this turn cannot be steered, so the text runs next",
                "当前回合无法插话，这段内容将在下一回合发送"
            ),
        }
    }

    pub fn decision(self, decision: &Decision) -> String {
        let why = match decision.by {
            Decider::Human => say!(self, "by the operator", "由操作者决定"),
            Decider::Expiry => say!(self, "the request expired", "请求已过期"),
            Decider::Unattended => say!(self, "nobody to ask", "无人可以询问"),
            Decider::Cancellation => say!(self, "the turn ended", "回合已结束"),
            Decider::Rule => say!(self, "always allowed", "已设为始终允许"),
            Decider::Policy(policy) => say!(self, "permissions: {policy}", "权限设置：{policy}"),
        };
        let kind = decision.kind;
        let target = excerpt(&decision.target, 200);
        if decision.allowed {
            say!(
                self,
                "allowed: {kind} {target} ({why})",
                "已允许：{kind} {target}（{why}）"
            )
        } else {
            say!(
                self,
                "denied: {kind} {target} ({why})",
                "已拒绝：{kind} {target}（{why}）"
            )
        }
    }

    /// Returns the error for a turn's ending, or `None` for a complete answer. `who` is the agent,
    /// or the provider if there is no agent.
    pub fn error(self, who: &str, ending: &Ending) -> Option<Error> {
        let hint = self.remedy(&shell_word(who), ending);
        Some(Error {
            kind: ending.error_kind()?,
            message: self.cause(who, ending),
            hint,
        })
    }

    /// Says how a turn of `who` ended.
    pub fn cause(self, who: &str, ending: &Ending) -> String {
        match self {
            Self::English => cause_in_english(who, ending),
            Self::Chinese => cause_in_chinese(who, ending),
        }
    }

    /// Says what the user can do about an ending. `agent` must be quoted for the shell.
    fn remedy(self, agent: &str, ending: &Ending) -> Option<String> {
        Some(match ending {
            Ending::MaxTokens | Ending::MaxTurnRequests => {
                say!(
                    self,
                    "ask it to go on: ta agent ask {agent} continue",
                    "让它继续：ta agent ask {agent} continue"
                )
            }
            Ending::Denied { decision } if decision.by != Decider::Human => say!(
                self,
                "to allow one command: ta agent set {agent} --allow COMMAND; or everything: ta agent set {agent} --permissions allow",
                "要允许一条命令：ta agent set {agent} --allow COMMAND；要全部允许：ta agent set {agent} --permissions allow"
            ),
            Ending::SignedOut {
                login: Some(login), ..
            } => {
                say!(
                    self,
                    "sign in from a terminal: {login}",
                    "请在终端中登录：{login}"
                )
            }
            Ending::SignedOut { .. } => {
                say!(
                    self,
                    "sign in with that program's own command",
                    "请使用该程序自己的命令登录"
                )
            }
            Ending::MissingProgram { .. } => say!(
                self,
                "install it, or give its path as the provider's command in settings.json",
                "请安装它，或在 settings.json 中把它的路径设为该提供方的 command"
            ),
            Ending::MissingNode => {
                say!(
                    self,
                    "install Node.js 22 or newer",
                    "请安装 Node.js 22 或更新的版本"
                )
            }
            Ending::Untrusted { .. } => say!(
                self,
                "if you trust it: ta agent set {agent} --trust",
                "如果信任该目录：ta agent set {agent} --trust"
            ),
            Ending::ToolTimedOut { .. } => say!(
                self,
                "to allow longer calls, raise toolTimeout in settings.json",
                "如需更长时间，请调大 settings.json 中的 toolTimeout"
            ),
            Ending::UnknownProvider { .. } => say!(self, "see ta providers", "请查看 ta providers"),
            Ending::UnknownModel { provider, .. } => {
                say!(
                    self,
                    "see ta models {provider}",
                    "请查看 ta models {provider}"
                )
            }
            Ending::NotRun { hint, .. } => hint.clone()?,
            _ => return None,
        })
    }
}

fn cause_in_english(who: &str, ending: &Ending) -> String {
    match ending {
        Ending::Answered => format!("{who} answered"),
        Ending::Refusal => format!("{who} refused to answer"),
        Ending::MaxTokens => format!("{who} reached its token limit; the answer is partial"),
        Ending::MaxTurnRequests => {
            format!("{who} reached its limit of model requests; the answer is partial")
        }
        Ending::UnknownStop { reason } => format!("{who} stopped for an unknown reason: {reason}"),
        Ending::Cancelled => format!("the turn of {who} was cancelled"),
        Ending::Empty => format!("{who} ended its turn with an empty answer"),
        Ending::Denied { decision } => {
            let decision = Language::English.decision(decision);
            format!("{who} needed a permission that was {decision}")
        }
        Ending::TimedOut { seconds } => {
            format!("{who} timed out after {seconds} s; any answer is partial")
        }
        Ending::ToolTimedOut { tool, seconds } => {
            format!("{who} timed out after {seconds} s in one tool call: {tool}")
        }
        Ending::Untrusted { file } => {
            let file = file.display();
            format!(
                "{who} was not started: its provider would run what {file} names, and that folder is not trusted"
            )
        }
        Ending::Silent { seconds } => {
            format!("{who} timed out, silent for {seconds} s; any answer is partial")
        }
        Ending::Crashed { status, stderr } => {
            let stderr = indented(stderr);
            format!("{who} crashed ({status}){stderr}")
        }
        Ending::SignedOut { provider, .. } => format!("{provider} is not signed in"),
        Ending::Failed { message, .. } => format!("{who} failed: {message}"),
        Ending::MissingProgram { program } => {
            format!("the program {program} is not installed, or not on PATH")
        }
        Ending::MissingNode => {
            "Node.js is needed to run this provider, and node or npx is not on PATH".into()
        }
        Ending::UnknownProvider { provider } => {
            format!("there is no provider {provider}, or it is turned off")
        }
        Ending::UnknownModel { model, provider } => format!("{provider} has no model {model}"),
        Ending::NotRun { message, .. } => message.clone(),
    }
}

fn cause_in_chinese(who: &str, ending: &Ending) -> String {
    match ending {
        Ending::Answered => format!("{who} 已回答"),
        Ending::Refusal => format!("{who} 拒绝回答"),
        Ending::MaxTokens => format!("{who} 达到了 token 上限，回答不完整"),
        Ending::MaxTurnRequests => format!("{who} 达到了模型请求次数上限，回答不完整"),
        Ending::UnknownStop { reason } => format!("{who} 因未知原因停止：{reason}"),
        Ending::Cancelled => format!("{who} 的回合已取消"),
        Ending::Empty => format!("{who} 结束了回合，但回答为空"),
        Ending::Denied { decision } => {
            let decision = Language::Chinese.decision(decision);
            format!("{who} 所需的权限{decision}")
        }
        Ending::TimedOut { seconds } => format!("{who} 在 {seconds} 秒后超时，已有的回答不完整"),
        Ending::ToolTimedOut { tool, seconds } => {
            format!("{who} 的一次工具调用在 {seconds} 秒后超时：{tool}")
        }
        Ending::Untrusted { file } => {
            let file = file.display();
            format!("{who} 未启动：其提供方会运行 {file} 中指定的内容，而该目录尚未被信任")
        }
        Ending::Silent { seconds } => {
            format!("{who} 已 {seconds} 秒没有响应而超时，已有的回答不完整")
        }
        Ending::Crashed { status, stderr } => {
            let stderr = indented(stderr);
            format!("{who} 已崩溃（{status}）{stderr}")
        }
        Ending::SignedOut { provider, .. } => format!("{provider} 尚未登录"),
        Ending::Failed { message, .. } => format!("{who} 出错：{message}"),
        Ending::MissingProgram { program } => {
            format!("找不到程序 {program}：未安装，或不在 PATH 中")
        }
        Ending::MissingNode => "运行该提供方需要 Node.js，但 PATH 中找不到 node 或 npx".into(),
        Ending::UnknownProvider { provider } => format!("提供方 {provider} 不存在或已被关闭"),
        Ending::UnknownModel { model, provider } => format!("{provider} 没有模型 {model}"),
        Ending::NotRun { message, .. } => message.clone(),
    }
}

/// Puts each line on a new, indented line.
fn indented(text: &str) -> String {
    text.lines().flat_map(|line| ["\n  ", line]).collect()
}
