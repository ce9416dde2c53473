//! The questions that orch asks, each with one form of answer where the protocol has several.

use std::path::Path;

use lsp_types::request::{
    DocumentSymbolRequest, GotoDefinition, References, Rename, WorkspaceSymbolRequest,
};
use lsp_types::{
    DocumentChanges, DocumentSymbol, DocumentSymbolParams, DocumentSymbolResponse,
    GotoDefinitionParams, GotoDefinitionResponse, Location, OneOf, Position, Range,
    ReferenceContext, ReferenceParams, RenameParams, SymbolKind, TextEdit, Url, WorkspaceEdit,
    WorkspaceSymbolParams, WorkspaceSymbolResponse,
};

use super::{Fault, Server};

/// One declaration of a file.
pub(crate) struct Symbol {
    pub name: String,
    pub kind: SymbolKind,
    /// How many others it is in.
    pub depth: usize,
    pub range: Range,
    /// Where its name is.
    pub position: Position,
}

impl Server {
    pub(crate) async fn definition(
        &self,
        path: &Path,
        at: Position,
    ) -> Result<Vec<Location>, Fault> {
        let params = GotoDefinitionParams {
            text_document_position_params: self.at(path, at),
            work_done_progress_params: Default::default(),
            partial_result_params: Default::default(),
        };
        Ok(match self.request::<GotoDefinition>(params).await? {
            None => Vec::new(),
            Some(GotoDefinitionResponse::Scalar(location)) => vec![location],
            Some(GotoDefinitionResponse::Array(locations)) => locations,
            Some(GotoDefinitionResponse::Link(links)) => (links.into_iter())
                .map(|link| Location::new(link.target_uri, link.target_selection_range))
                .collect(),
        })
    }

    pub(crate) async fn references(
        &self,
        path: &Path,
        at: Position,
    ) -> Result<Vec<Location>, Fault> {
        let params = ReferenceParams {
            text_document_position: self.at(path, at),
            context: ReferenceContext { include_declaration: true },
            work_done_progress_params: Default::default(),
            partial_result_params: Default::default(),
        };
        Ok(self.request::<References>(params).await?.unwrap_or_default())
    }

    /// In the order of the file, without what is local to a function.
    pub(crate) async fn outline(&self, path: &Path) -> Result<Vec<Symbol>, Fault> {
        let params = DocumentSymbolParams {
            text_document: self.document(path),
            work_done_progress_params: Default::default(),
            partial_result_params: Default::default(),
        };
        let mut symbols = Vec::new();
        match self.request::<DocumentSymbolRequest>(params).await? {
            None => {}
            Some(DocumentSymbolResponse::Nested(nested)) => flatten(nested, 0, &mut symbols),
            Some(DocumentSymbolResponse::Flat(flat)) => {
                symbols.extend(flat.into_iter().map(|it| {
                    let range = it.location.range;
                    Symbol { name: it.name, kind: it.kind, depth: 0, range, position: range.start }
                }))
            }
        }
        symbols.sort_by_key(|symbol| (symbol.position, symbol.depth));
        Ok(symbols)
    }

    /// The declarations in the whole project whose names are like `query`.
    pub(crate) async fn search(&self, query: String) -> Result<Vec<Location>, Fault> {
        let params = WorkspaceSymbolParams { query, ..WorkspaceSymbolParams::default() };
        Ok(match self.request::<WorkspaceSymbolRequest>(params).await? {
            None => Vec::new(),
            Some(WorkspaceSymbolResponse::Flat(all)) => {
                all.into_iter().map(|it| it.location).collect()
            }
            Some(WorkspaceSymbolResponse::Nested(all)) => (all.into_iter())
                .map(|symbol| match symbol.location {
                    OneOf::Left(location) => location,
                    OneOf::Right(file) => Location::new(file.uri, Range::default()),
                })
                .collect(),
        })
    }

    /// The edits that would rename it. Nothing is changed.
    pub(crate) async fn rename(
        &self,
        path: &Path,
        at: Position,
        new_name: &str,
    ) -> Result<Vec<(Url, TextEdit)>, Fault> {
        let params = RenameParams {
            text_document_position: self.at(path, at),
            new_name: new_name.to_owned(),
            work_done_progress_params: Default::default(),
        };
        let WorkspaceEdit { changes, document_changes, .. } =
            self.request::<Rename>(params).await?.unwrap_or_default();
        let mut all = Vec::new();
        match document_changes {
            None => {
                for (uri, edits) in changes.into_iter().flatten() {
                    all.extend(edits.into_iter().map(|edit| (uri.clone(), edit)));
                }
            }
            Some(DocumentChanges::Edits(documents)) => {
                for document in documents {
                    let edits = document.edits.into_iter().map(|edit| match edit {
                        OneOf::Left(edit) => edit,
                        OneOf::Right(annotated) => annotated.text_edit,
                    });
                    all.extend(edits.map(|edit| (document.text_document.uri.clone(), edit)));
                }
            }
            Some(DocumentChanges::Operations(_)) => {
                return Err(Fault::Refused("this rename would move files".to_owned()));
            }
        }
        Ok(all)
    }
}

fn flatten(nested: Vec<DocumentSymbol>, depth: usize, symbols: &mut Vec<Symbol>) {
    for DocumentSymbol { name, kind, range, selection_range, children, .. } in nested {
        symbols.push(Symbol { name, kind, depth, range, position: selection_range.start });
        if ![SymbolKind::FUNCTION, SymbolKind::METHOD, SymbolKind::CONSTRUCTOR].contains(&kind) {
            flatten(children.unwrap_or_default(), depth + 1, symbols);
        }
    }
}
