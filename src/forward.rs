//! Implements a method of an `#[async_trait]` trait without that macro's cost in compile time.
//!
//! `#[async_trait]` gives a method `where` clauses, under which rustc does not cache its proofs that a type is `Send`.
//! For a future that holds an expression, a plan or a session's state, each proof takes seconds.

/// Writes the trait's method `$name`, which calls the `async fn $function` with `self` and the arguments. Each
/// reference among the arguments needs a lifetime of its own.
macro_rules! forward_async {
    ($name:ident<$($life:lifetime),*>($($argument:ident: $type:ty),*) -> $output:ty = $function:path, for $owner:ty) => {
        fn $name<'own, $($life,)* 'future>(&'own self, $($argument: $type),*) -> futures::future::BoxFuture<'future, $output>
        where
            'own: 'future,
            $($life: 'future,)*
        {
            // The type of the last argument implies the same bounds.
            fn boxed<'future, $($life),*>(
                own: &'future $owner,
                $($argument: $type,)*
                _: std::marker::PhantomData<&'future ($(&$life (),)*)>,
            ) -> futures::future::BoxFuture<'future, $output> {
                Box::pin($function(own, $($argument),*))
            }
            boxed(self, $($argument,)* std::marker::PhantomData)
        }
    };
}
pub(crate) use forward_async;

/// Writes `TableProvider::scan`, which calls the inherent `async fn $method`.
macro_rules! forward_scan {
    ($owner:ident::$method:ident) => {
        $crate::forward::forward_async!(scan<'a, 'b, 'c>(
            session: &'a dyn datafusion::catalog::Session,
            projection: Option<&'b Vec<usize>>,
            filters: &'c [datafusion::logical_expr::Expr],
            limit: Option<usize>
        ) -> datafusion::error::Result<std::sync::Arc<dyn datafusion::physical_plan::ExecutionPlan>> = $owner::$method, for $owner);
    };
}
pub(crate) use forward_scan;
