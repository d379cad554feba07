//! The names of the MCP server's own tools. They are permanent, and no tool file may take one.

#[derive(Clone, Copy, Debug, strum::Display, strum::EnumIter, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Builtin {
    Sessions,
    Ask,
    Send,
    Reply,
    Wait,
    RegisterTool,
    UnregisterTool,
    ListDynamicTools,
    RunTool,
}

impl Builtin {
    /// Whether it is offered without `--allow-register`.
    pub fn is_basic(self) -> bool {
        matches!(self, Self::Sessions | Self::Ask | Self::Send | Self::Reply | Self::Wait)
    }
}
