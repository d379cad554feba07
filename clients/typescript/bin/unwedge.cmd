@node "%~dp0windows.js" %*
