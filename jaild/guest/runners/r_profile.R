# Every R in a jail reads this in place of the site's profile.
if (file.exists(file.path(R.home("etc"), "Rprofile.site"))) source(file.path(R.home("etc"), "Rprofile.site"))

local({
    snippet <- Sys.getenv("JAILD_R_SOURCE")

    # R offers to make the user's library only when it is interactive. Other snippets leave the workspace as it is.
    if (!file.exists(snippet) || any(grepl("install", readLines(snippet, warn = FALSE), fixed = TRUE, useBytes = TRUE))) {
        dir.create(strsplit(Sys.getenv("R_LIBS_USER"), ":")[[1]][1], showWarnings = FALSE, recursive = TRUE)
        .libPaths(c(strsplit(Sys.getenv(c("R_LIBS", "R_LIBS_USER")), ":"), .libPaths(), recursive = TRUE))
    }

    # Plots that name no device go where init attaches them to the result.
    if (nzchar(snippet)) options(device = function(width = 8, height = 6, ...) {
        dir.create("/code/.figures", showWarnings = FALSE)
        pages <- sprintf("/code/.figures/%.6f-%%04d.png", as.numeric(Sys.time()))
        grDevices::png(pages, width, height, units = "in", res = 110)
    })
})
